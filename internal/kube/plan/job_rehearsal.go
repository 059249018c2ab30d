package plan

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/report/outcome"
	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

// rehearseJob plays the job to its end on a copy of the surveys, and refuses now what a later round would.
// It returns a line for each round after the first, and the steps of those that this run would take. Live proofs are taken to succeed.
func rehearseJob(cluster Cluster, asked Goal, round Round) (outline []string, later []outcome.Step, err error) {
	goal := asked
	if goal.Until == "stage" {
		goal.Until = "" // Staging is of no use by itself.
	}
	for goal.Rehearsing = true; round.Pending; {
		if err := checkOutage(cluster, goal, round); err != nil {
			return nil, nil, err
		}
		cluster, goal = cluster.after(round), goal.After(round.Phase)
		if round, err = nextOfJob(cluster, goal); err != nil {
			return nil, nil, err
		}
		if round.Pending {
			outline = append(outline, "then "+round.Summary[0])
		}
		if round.Pending && asked.Includes(round.Phase) {
			later = append(later, round.steps(cluster.Nodes)...)
		}
	}
	return outline, later, nil
}

func (r Round) steps(nodes []Node) []outcome.Step {
	var steps []outcome.Step
	for _, node := range nodes {
		for _, change := range r.Work[node.Name()].Changes {
			steps = append(steps, change.Step(node.Name()))
		}
		for _, restart := range r.Hosts[node.Name()].Restarts {
			if r.isNeeded(Turn{Host: node.Name(), Component: restart.Component}) {
				steps = append(steps, outcome.NewStep(node.Name(), outcome.Restarted, restart.Component, restart.Reasons))
			}
		}
	}
	return steps
}

// previewDependents tells check mode who will have to move.
func previewDependents(cluster Cluster, goal Goal, round *Round) []string {
	if !goal.DryRun || goal.Name != "rotate" || goal.Until == "rollback" {
		return nil
	}
	j, _ := newJob(cluster, goal)
	s, _, _ := j.decide()
	if s.record == nil || s.retiring() {
		return nil
	}
	r := rotation{job: j, standing: s}
	r.moves, r.account.from, r.account.to = r.standing.moves(false), r.standing.record.AccountKey, r.standing.nextAccount
	// The run itself refreshes the token files.
	all, lines := rules.Filter(r.dependents(), func(d dependent) bool { return d.command != refreshCommand }), []string{}
	if r.restartsPods() {
		lines = rules.Filter(all, dependent.isEvictable).list(round, "kube_certs_restart_pods is set, so the run evicts the pods of these:")
		all = slices.DeleteFunc(all, dependent.isEvictable)
	}
	if r.renewsTokens() {
		lines = append(lines, rules.Filter(all, dependent.isToken).list(round, "It also has these tokens made anew, which ends their copies:")...)
		all = slices.DeleteFunc(all, dependent.isToken)
	}
	const heading = "Unless kube_certs_rotate_now is set, the run stops before the phase retire until these have moved:"
	return append(lines, all.report(round, heading)...)
}

// checkOutage refuses the restarts that nobody could stand in for.
func checkOutage(cluster Cluster, goal Goal, round Round) error {
	j, _ := newJob(cluster, goal)
	members := rules.Filter(j.controlPlanes, func(n Node) bool { return n.Observed.Components[KubeadmEtcd].PID != 0 })
	for _, turn := range rules.Filter(round.Turns, round.isNeeded) {
		if err := goal.CheckMayRestart(len(j.controlPlanes), j.outageAllowed()); turn.Component == APIServer && err != nil {
			return err
		}
		if turn.Component == KubeadmEtcd && len(members) > 0 && len(members) < 3 && !j.outageAllowed() {
			return finding.Refuse(finding.OutageNeeded, "accept that with kube_certs_allow_outage=true",
				"refusing to begin: the job restarts kubeadm's etcd, which cannot spare a member while it has fewer than three")
		}
	}
	return nil
}

// after is the cluster as the round would leave it. Its new certificates are imagined.
func (c Cluster) after(round Round) Cluster {
	now := c.Now()
	c.Nodes = slices.Clone(c.Nodes)
	for i, node := range c.Nodes {
		host := *node.Observed
		for _, change := range round.Work[node.Name()].Changes {
			host = host.after(change, round.Authorities, now)
		}
		for _, restart := range round.Hosts[node.Name()].Restarts {
			host = host.restarted(restart.Component)
		}
		host.Use, host.Now = host.Use.afterEvicting(round.Work[node.Name()].Evict, host.Now), host.Now.Add(time.Minute)
		c.Nodes[i].Observed = &host
	}
	return c
}

func (h Host) restarted(component string) Host {
	h.Components = maps.Clone(h.Components)
	h.Components[component] = state.KubeProcess{PID: h.Components[component].PID + 1, Started: h.Now.Add(time.Second)}
	return h
}

func (h Host) after(change Change, authorities map[CA]Authority, now time.Time) Host {
	switch change.Does {
	case PlaceMaterial:
		return h.with(*change.Place, change.Path, now)
	case RemoveTemporary:
		h.Temporary = nil
		return h
	case RepairContexts:
		return h.withContextsRepaired(change)
	case RelinkPlugin:
		h.PluginCopies = slices.Clone(h.PluginCopies)
		i := slices.IndexFunc(h.PluginCopies, func(copied state.Pair) bool { return copied.Cert.Path == change.Path })
		original := h.Credentials[EtcdClientCert]
		h.PluginCopies[i].Cert.Certs, h.PluginCopies[i].Key.ID = original.Cert.Certs, original.Key.ID
		return h
	}
	if change.IsCopy() {
		h.Use = h.Use.after(change, authorities, now)
		return h
	}
	return h.withRepaired(change, authorities, now)
}

func (h Host) withContextsRepaired(change Change) Host {
	h.Kubeconfigs = slices.Clone(h.Kubeconfigs)
	for i := range h.Kubeconfigs {
		h.Kubeconfigs[i].Contexts = slices.Clone(h.Kubeconfigs[i].Contexts)
	}
	for _, repair := range change.Contexts {
		context := h.context(change.Path, repair.Context)
		if repair.CA != nil {
			context.CA = repair.CA
		}
		if repair.CopyOf != "" {
			context.Client = h.Credentials[repair.CopyOf].Cert.Certs
		}
	}
	return h
}

func (h Host) withRepaired(change Change, authorities map[CA]Authority, now time.Time) Host {
	credential := h.Credentials[change.Name]
	written := func(path string) state.File {
		return state.File{Path: path, Exists: true, Mode: 0o600, Modified: h.Now}
	}
	if credential.Interrupted() {
		credential.Key.ID = credential.Staged
	}
	if credential.Staged, credential.Key.Mode = "", 0o600; change.Issue != nil {
		certs := change.Issue.imagined(authorities, credential.Pair, fmt.Sprint(h.Hostname, h.Kubelet.NodeName, change.Name, h.Now.UnixNano()),
			now)
		credential.Cert, credential.Key = state.CertFile{File: written(credential.Cert.Path), Certs: certs},
			state.KeyFile{File: written(credential.Key.Path), ID: certs.Key()}
	}
	switch {
	case change.Name == KubeletCert && h.Kubelet.RotatingServing != nil:
		h.Kubelet.RotatingServing = &state.CertFile{File: written(change.Path), Certs: credential.Cert.Certs}
		h.Kubelet.RotatingServing.Link = KubeletIssuedServing
		return h
	case change.Name == KubeletConf && change.Issue != nil:
		link := written(h.Kubelet.Current.Cert.Path)
		link.Link = path.Base(h.Kubelet.IssuedPath())
		credential.Cert.File, credential.Key.File = link, link
		h.Kubelet.Current = credential.Pair
	case change.UseCurrent:
		credential.Pair = h.Kubelet.Current
	}
	if credential.Config != nil && slices.Contains(change.Writes, credential.Config.Path) {
		credential.Config = h.configAfter(*credential.Config, change)
	}
	h.Credentials = maps.Clone(h.Credentials)
	h.Credentials[change.Name] = credential
	return h
}

func (h Host) configAfter(config state.Kubeconfig, change Change) *state.Kubeconfig {
	config.File = state.File{Path: config.Path, Exists: true, Mode: 0o600, Modified: h.Now}
	if change.Server != "" {
		config.Server, config.User, config.Embeds = change.Server, change.User, true
	}
	if change.CA != nil {
		config.CA, config.NamesCA = change.CA, true
	}
	if change.UseCurrent {
		config.Embeds, config.Refers = false, true
	}
	return &config
}

func (issue Issue) imagined(authorities map[CA]Authority, old state.Pair, label string, now time.Time) pki.Certs {
	ca, key := authorities[issue.CA].Cert, pki.ImagineKey(label)
	if issue.CA == ThrowawayCA {
		ca = pki.ImagineCA(ThrowawayMark, label, issue.Identity.Validity, now)
	}
	if issue.Reuses != nil {
		return slices.Concat(issue.Reuses, issue.Chain)
	}
	if issue.Keep.Fits(old.Leaf()) {
		key = old.Leaf().PublicKey
	}
	leaf := pki.ImagineLeaf(ca, issue.Identity, key, now)
	leaf.Issuer, leaf.Raw = ca.Subject, append(leaf.Raw, label...)
	return append(pki.Certs{leaf}, issue.Chain...)
}

func (u Use) after(change Change, authorities map[CA]Authority, now time.Time) Use {
	switch change.Does {
	case RenewSecret:
		objects := *u.Objects
		objects.Typha = maps.Clone(objects.Typha)
		objects.Typha[change.Path], u.Objects = change.Issue.imagined(authorities, state.Pair{}, change.Path, now), &objects
	case DeleteSecret, RenewToken:
		u.Objects = u.Objects.withoutSecret(change.Path)
	case Publish:
		objects := *u.Objects
		objects.Published = maps.Clone(objects.Published)
		objects.Published[Publication(change.Path)], u.Objects = change.CA, &objects
	case SetDiscovery:
		u.Discovery = &state.CertFile{File: u.Discovery.File, Certs: change.CA}
	case RelinkPluginCA:
		u.PluginCAs = slices.Clone(u.PluginCAs)
		u.PluginCAs[slices.IndexFunc(u.PluginCAs, func(file state.CertFile) bool { return file.Path == change.Path })].Certs = change.CA
	case HoldTimer, ReleaseTimer:
		u.Timer.Held, u.Timer.DropIn = change.Does == HoldTimer, change.Does == HoldTimer
	case RemoveBackup:
		u.Backups = maps.Clone(u.Backups)
		delete(u.Backups, change.Path)
	}
	return u
}
