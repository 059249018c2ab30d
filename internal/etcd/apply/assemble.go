package apply

import (
	"clustercerts/internal/ansible"
	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/inventory"
)

// Assemble joins the hosts' surveys. For a host named twice, the later survey counts.
func Assemble(groups inventory.Groups, surveys []ansible.Survey[inventory.Etcd, etcdplan.Report], inPlay []string) etcdplan.Cluster {
	cluster := etcdplan.Cluster{Groups: groups}
	playing, index := map[string]bool{}, map[string]int{}
	for _, name := range inPlay {
		playing[name] = true
	}
	for _, survey := range surveys {
		host := etcdplan.Host{
			Name: survey.Host, Vars: survey.Variables, Report: survey.Report, Problem: survey.Problem, InPlay: playing[survey.Host],
		}
		// A host that has dropped out of the play still has its survey from an earlier round.
		if !host.InPlay && !host.Vars.IsMember() {
			host.Report = nil
		}
		if host.Report != nil {
			host.Skew = host.Report.Clock.Sub(survey.Received)
		}
		if survey.Received.After(cluster.Controller) {
			cluster.Controller = survey.Received
		}
		if _, seen := index[host.Name]; !seen {
			index[host.Name], cluster.Hosts = len(cluster.Hosts), append(cluster.Hosts, host)
		}
		cluster.Hosts[index[host.Name]] = host
	}
	return cluster
}
