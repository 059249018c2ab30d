package etcdplan

import (
	"slices"

	"clustercerts/internal/ansible"
	"clustercerts/internal/etcdpki"
)

// Client is the work for one declared client, which is done by delegation.
type Client struct {
	ID    string                          `json:"id" doc:"Its name among the requests and deliveries."`
	Host  string                          `json:"host" doc:"Where its files are."`
	Asks  bool                            `json:"asks" doc:"Whether it needs a certificate."`
	Order *ansible.Packed[etcdpki.Wanted] `json:"order,omitempty" doc:"The order for etcd_cert."`
	Check *ansible.Packed[etcdpki.Check]  `json:"check,omitempty" doc:"The closing check for etcd_check."`
}

func (r *Result) setClientsApart(cluster etcdpki.Cluster, plan etcdpki.Plan) {
	r.Clients = []Client{}
	for _, host := range cluster.Hosts {
		if host.Client == nil || r.Orders[host.Name] == nil && r.Checks[host.Name] == nil {
			continue
		}
		asks := slices.ContainsFunc(plan.Orders, func(o etcdpki.Order) bool { return o.Host.Name == host.Name && o.Issues() })
		r.Clients = append(r.Clients, Client{
			ID: host.Name, Host: string(host.Client.Host), Asks: asks, Order: r.Orders[host.Name], Check: r.Checks[host.Name],
		})
		delete(r.Orders, host.Name)
		delete(r.Checks, host.Name)
	}
}
