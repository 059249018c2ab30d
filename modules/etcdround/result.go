package etcdround

import (
	"path"
	"slices"

	"clustercerts/internal/ansible"
	etcdapply "clustercerts/internal/etcd/apply"
	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/finding"
	"clustercerts/internal/inventory"
	"clustercerts/internal/job"
	"clustercerts/internal/report/outcome"
	"clustercerts/modules/round"
)

// Result is what the module returns.
type Result struct {
	round.Round
	// Rounds is that option for the next round.
	Rounds int `json:"rounds"`
}

func (r *Result) fill(cluster etcdplan.Cluster, plan etcdplan.Plan, goal string) {
	r.Pending, r.Again, r.Phase, r.Summary, r.First = plan.Pending(), plan.Again, plan.Phase, plan.Sentences(), plan.First
	r.Members, r.Revivals, r.Rotating = members(plan.Restarts), members(plan.Revivals), plan.Rotating
	if plan.Undone != nil {
		r.Undone, r.Pending = plan.Undone.Error(), true
	}
	for _, check := range plan.Checks {
		r.Checks[check.Host] = ansible.Pack(round.Check{Etcd: &check})
	}
	for _, order := range plan.Orders {
		r.Work[order.Host.Name] = ansible.Pack(round.Work{Etcd: &order.Wanted})
	}
	if host := plan.Evictor; host != nil {
		paths := inventory.NewKubePaths(host.Vars.KubeConfigDir, host.Vars.KubeCertDir)
		paths.ManifestDir, paths.PluginDirs = host.Vars.ManifestDir, []string{host.Vars.CalicoCertDir, host.Vars.CiliumCertDir}
		r.Work[host.Name] = ansible.Pack(round.Work{Plugins: &paths})
	}
	for _, host := range plan.APIServers {
		vars := host.Vars
		r.Turns = append(r.Turns, round.Restart{
			Host: host.Name, Component: "kube-apiserver", Files: []string{path.Join(vars.CertDir, etcdplan.CAFile)}, Recover: goal == "recover",
			Peers: cluster.APIServersBesides(host), Port: &vars.APIServerPort, AllowOutage: vars.MayStopAPI(),
			ConfigDir: vars.KubeConfigDir, CertDir: vars.KubeCertDir, ManifestDir: vars.ManifestDir,
		})
	}
	for _, host := range cluster.Hosts {
		name := host.Name
		r.Consults = r.Consults || !host.InPlay || host.Client != nil
		if name == plan.Signer {
			r.Sign(name, etcdapply.BatchFor(host.Vars.CertDir, plan.Orders...))
		}
		if host.Client != nil && (r.Work[name] != nil || r.Checks[name] != nil) {
			asks := slices.ContainsFunc(plan.Orders, func(o etcdplan.Order) bool { return o.Host.Name == name && o.Issues() })
			r.Clients = append(r.Clients, round.Guest{
				Name: name, Host: string(host.Client.Host), Asks: asks, Work: r.Work[name], Check: r.Checks[name],
			})
			delete(r.Work, name)
			delete(r.Checks, name)
		}
	}
}

func members(planned []etcdplan.Restart) (all []round.Member) {
	for _, r := range planned {
		member := round.MemberOf(r.Host, r.Service)
		member.PID, member.Restart = r.PID, r.Policy
		member.ClientURL, member.PeerURL = r.UndeclaredURLs()
		if r.AfterChanges {
			member.Planned = ansible.Pack(append([]finding.Finding{}, r.Predicted...))
		}
		all = append(all, member)
	}
	return all
}

func outlook(cluster etcdplan.Cluster, plan etcdplan.Plan, goal job.Goal) *outcome.Plan {
	seen := plan.Outlook(job.Etcd, cluster.Now(), goal)
	plan.EachCertificate(cluster, seen.Count)
	switch {
	case !plan.Pending():
		seen.Notes = plan.Summary
	case goal.DryRun && goal.IsWhole():
		seen.Notes = slices.Concat([]string{"etcd's CA, as rehearsed:"}, plan.Rounds)
	case goal.DryRun && len(plan.Rounds) > 1:
		seen.Notes = slices.Concat([]string{"The whole job, as rehearsed:"}, plan.Rounds)
	}
	return seen
}
