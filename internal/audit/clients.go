package audit

import (
	"slices"

	"clustercerts/internal/etcdpki"
	"clustercerts/internal/inventory"
)

// clientSurveys lets each declared client of etcd be judged like a host. The error is that of a bad etcd_certs_clients.
func clientSurveys(cluster etcdpki.Cluster, err error) []Survey {
	if err != nil {
		return []Survey{{Name: "etcd_certs_clients", Problem: err.Error()}}
	}
	var surveys []Survey
	for _, host := range slices.DeleteFunc(slices.Clone(cluster.Hosts), func(h etcdpki.Host) bool { return h.Client == nil || !h.InPlay }) {
		survey := Survey{Name: host.Name, Settings: Settings{Etcd: host.Vars}, Problem: host.Problem, client: host.Client}
		if report := host.Report; report != nil {
			survey.Observed, survey.Received = &Observation{Clock: report.Clock, Etcd: report}, report.Clock.Add(-host.Skew)
		}
		surveys = append(surveys, survey)
	}
	return surveys
}

// isDeclared reports the name of a declared client's certificate on this host.
func (h *hostAudit) isDeclared(name string) bool {
	return slices.ContainsFunc(h.EtcdClients, func(c inventory.EtcdClient) bool {
		return string(c.Host) == h.survey.Name && c.Stem()+".pem" == name
	})
}
