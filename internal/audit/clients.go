package audit

import (
	"slices"

	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/inventory"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/state"
)

// clientSurveys lets each declared client of etcd be judged like a host. The error is that of a bad etcd_certs_clients.
func clientSurveys(cluster etcdplan.Cluster, err error) []Survey {
	if err != nil {
		return []Survey{{Name: "etcd_certs_clients", Problem: err.Error()}}
	}
	var surveys []Survey
	for _, host := range slices.DeleteFunc(slices.Clone(cluster.Hosts), func(h etcdplan.Host) bool { return h.Client == nil || !h.InPlay }) {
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

// controller is the part of the report for the kubeconfigs there.
func (j *judge) controller() *hostAudit {
	h := j.newHost(Survey{Name: kubeplan.ControllerName})
	h.Roles = []string{"controller"}
	files := j.kube.Picked(j.Kubeconfigs)
	for _, file := range files {
		is := about{otherFile, "declared kubeconfig", "A login from kube_certs_kubeconfigs", file.User}
		if !file.IsDeclared() {
			is = about{rootConfig, "Kubespray's kubeconfig", "The controller's copy of the administrator's login", "kubectl"}
		}
		listed := h.list(state.Pair{Cert: state.CertFile{File: file.Config.File}}, is)
		listed.Certificates = append(h.describe(file.Cert.Certs, "user", file.Config.User), h.describe(file.Config.CA, "cluster", "")...)
	}
	verdict := j.kube.CheckKubeconfigs(files, j.now)
	for _, fault := range append(verdict.Findings(), verdict.Notes...) {
		h.add(h.severity(fault), fault, h.kubeRemedy(fault.Code))
	}
	return h
}
