package plan

import (
	"cmp"
	"crypto/x509"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/report/outcome"
	"clustercerts/internal/rules"
)

// dependent is something that is seen to rely on what a rotation gives up. Its command can be pasted into a shell.
type dependent struct {
	who, why, command string
	// pods are those that the command replaces, if that is what it does.
	pods *Workload
	// token is the Secret whose token the command has made anew.
	token string
}

type dependents []dependent

func byHand(who, why, command string) dependent {
	return dependent{who: who, why: why, command: command}
}

const refreshCommand = "systemctl restart kubelet"

const unseen = "What cannot be seen from here has to move too: kubeconfigs on laptops and in pipelines, " +
	"certificates from the certificates API, and tokens that were copied out."

// report has only what cannot be seen when there are none.
func (all dependents) report(round *Round, heading string) []string {
	return append(all.list(round, heading), unseen)
}

// list adds the whole list to the round, for the result file, and returns its beginning in lines.
// It has each kubectl command once, and the network's first.
func (all dependents) list(round *Round, heading string) []string {
	const shown = 200
	tier := func(d dependent) Tier { return cmp.Or(d.pods, &Workload{}).Tier() }
	lines, seen, count := []string{}, map[string]bool{}, 0
	for _, d := range slices.SortedStableFunc(slices.Values(all), func(a, b dependent) int { return cmp.Compare(tier(a), tier(b)) }) {
		if d.pods != nil && seen[d.command] {
			continue
		}
		seen[d.command], round.Dependents = true, append(round.Dependents, outcome.Dependent{Who: d.who, Why: d.why, Command: d.command})
		if count++; count <= shown {
			lines = append(lines, fmt.Sprintf("%s  # %s %s", d.command, d.who, d.why))
		}
	}
	if count > 0 {
		lines = slices.Insert(lines, 0, heading)
	}
	if count > shown {
		lines = append(lines, fmt.Sprintf("and %d more. With certs_result_file set, that file has them all under dependents", count-shown))
	}
	return lines
}

// moveOrStop stands between two phases.
func (r rotation) moveOrStop(all dependents, done, phase string) (Round, error) {
	round := r.evict(done, all)
	if round.Pending || len(all) == 0 || r.goal.Regardless || r.goal.Rehearsing {
		return round, nil
	}
	lines := all.report(&round, "stopped before the phase "+phase+", which would shut these out. Nothing is broken yet:")
	hint := "move them and run this again, or set kube_certs_rotate_now=true to go on without them"
	if !r.restartsPods() && slices.ContainsFunc(all, dependent.isEvictable) {
		hint += ". With kube_certs_restart_pods=true the run replaces the pods itself"
	}
	return round, finding.Refuse(finding.DependentsRemain, hint, "%s", strings.Join(lines, "\n"))
}

func (r rotation) awaitDependents() (Round, error) {
	if problem := r.objects().Problem; problem != "" && !r.goal.Rehearsing {
		return r.proven("reissue", []string{"cannot read the cluster's objects: " + problem})
	}
	if err := r.checkMoved(); err != nil {
		return Round{}, err
	}
	all := r.dependents()
	if round, err := r.renewTokenSecrets(all); err != nil || round.Pending {
		return round, err
	}
	return r.moveOrStop(all, "reissue", "retire")
}

// awaitEtcdClients keeps etcd's certificates where they are until a network plugin has loaded the new CA.
func (r rotation) awaitEtcdClients() (Round, error) {
	if next := r.moves[EtcdCA].to.Leaf(); next == nil || r.standing.signedAny(next) {
		return Round{}, nil
	}
	var changed time.Time
	for _, node := range r.Nodes {
		for _, file := range node.Observed.Use.PluginCAs {
			changed = later(changed, r.clusterTime(node, file.Modified))
		}
	}
	return r.moveOrStop(r.olderPods(usesEtcd, always(changed), "may trust only etcd's old CA"), "trust", "reissue")
}

// checkMoved refuses to go on with a credential that the cluster itself needs and that could not be reissued.
func (r rotation) checkMoved() error {
	for _, node := range r.Nodes {
		for _, kind := range node.Observed.Kinds() {
			credential := node.Observed.Credentials[kind.ID()]
			if (node.isControlPlane() || kind.Name == KubeletConf) && r.leaves(kind.CA, credential.Cert.Certs) && (r.back || r.whyNoCross() == "") {
				return finding.Refuse(finding.WouldLoseClient, "run kube_certs.yml --check, and mend what it warns of",
					"%s on %s cannot be reissued, so the phase retire would shut it out", credential.Path(), node.Name())
			}
		}
	}
	return nil
}

// leaves reports a certificate that comes straight from the CA that is given up.
func (r rotation) leaves(ca CA, certs pki.Certs) bool {
	from := r.moves[ca].from.Leaf()
	return from != nil && len(certs) > 0 && pki.SignedBy(certs.Leaf(), from)
}

// dependents are those that the phase retire would shut out.
func (r rotation) dependents() dependents {
	var all dependents
	if r.switchedAccountKey() {
		all = slices.Concat(r.olderPods(hasToken, always(r.signingSince()), "may have read the old token only once"), r.oldSecrets())
	}
	if len(r.moves[EtcdCA].from) > 0 {
		var changed time.Time
		for _, node := range r.Nodes {
			for _, copied := range node.Observed.PluginCopies {
				changed = later(changed, r.clusterTime(node, copied.Cert.Modified))
			}
		}
		all = append(all, r.olderPods(usesEtcd, always(changed), "may use the old login to etcd")...)
	}
	for _, node := range r.Nodes {
		all = append(all, r.dependentsOn(node)...)
	}
	all = append(all, r.holders()...)
	if !r.back && len(r.moves[ClusterCA].from) > 0 {
		for _, name := range r.strangers() {
			all = append(all, byHand("the node "+name, "is not in the inventory; add it there if it is to stay", "kubectl delete node "+name))
		}
	}
	return all
}

func (r rotation) dependentsOn(node Node) dependents {
	var all dependents
	if files := node.Observed.Use.Tokens[r.account.from]; files.Count > 0 {
		who := fmt.Sprintf("%d token files on %s, such as %s,", files.Count, node.Name(), files.Example)
		all = append(all, byHand(who, "are from the old key", refreshCommand))
	}
	for _, n := range node.Observed.Named {
		if slices.ContainsFunc(n.Logins, func(login *x509.Certificate) bool { return r.leaves(ClusterCA, pki.Certs{login}) }) {
			why := "embeds a login from the old CA; name it as client-certificate and client-key, which a run moves, or sign another"
			all = append(all, byHand("that webhook's kubeconfig on "+node.Name(), why, "sudoedit "+finding.ShellWord(n.Path)))
		}
	}
	admins := []string{KindNamed(AdminConf).CommonName, KindNamed(SuperAdminConf).CommonName}
	for _, root := range node.Observed.Kubeconfigs {
		for _, context := range root.Contexts {
			if r.leaves(ClusterCA, context.Client) && !slices.Contains(admins, context.Client.Leaf().Subject.CommonName) {
				who := fmt.Sprintf("that user in %s on %s", root.Path, node.Name())
				command := "kubectl --kubeconfig " + finding.ShellWord(root.Path) + " config delete-user " + finding.ShellWord(context.User)
				all = append(all, byHand(who, "has an old login; make it again after the rotation", command))
			}
		}
	}
	for _, login := range node.Observed.Use.Plugins {
		if r.signedToken(login.TokenKey) || r.leaves(ClusterCA, login.Client) {
			all = append(all, r.writerOf(login, node, "has an old login")...)
		}
	}
	return all
}

// switchedAccountKey is false for a rollback from before any token came from the new key.
func (r rotation) switchedAccountKey() bool {
	return r.account.from != "" && (!r.back || slices.ContainsFunc(r.controlPlanes, func(node Node) bool {
		return node.Observed.material(RetiringAccountFile).Key != ""
	}))
}

func (r rotation) signedToken(key pki.KeyID) bool {
	return r.account.from != "" && (key == r.account.from || key != "" && key != r.account.to && !r.back)
}

// signingSince is when the last API server began to sign with the key in its file, or later.
func (r rotation) signingSince() time.Time {
	if r.goal.DryRun && r.controlPlanes[0].Observed.material(AccountKeyFile).Key != r.account.to {
		return r.now
	}
	var since time.Time
	for _, node := range r.controlPlanes {
		since = later(since, r.clusterTime(node, node.Observed.Components[APIServer].Started))
	}
	return since
}

// clusterTime corrects a host's time only by whole minutes. Less may be the survey's own delay.
func (j job) clusterTime(node Node, t time.Time) time.Time {
	return t.Add(-(node.Skew - j.now.Sub(j.Controller)).Truncate(time.Minute))
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func hasToken(w Workload) bool { return w.HasToken }

func usesEtcd(w Workload) bool { return w.UsesEtcd }

func always(t time.Time) func(string) time.Time { return func(string) time.Time { return t } }

func (r rotation) oldSecrets() dependents {
	var all dependents
	secrets := r.objects().Secrets
	for _, id := range slices.Sorted(maps.Keys(secrets)) {
		if namespace, name, _ := strings.Cut(id, "/"); r.signedToken(secrets[id]) {
			command := fmt.Sprintf(`kubectl -n %s patch secret %s -p '{"data":{"token":null}}'`, namespace, name)
			const why = "has an old token; hand the new one to its users"
			all = append(all, dependent{who: "the Secret " + id, why: why, command: command, token: id})
		}
	}
	return all
}

// strangers are the nodes that the inventory does not have.
func (j job) strangers() []string {
	names := maps.Clone(j.objects().Nodes)
	for _, node := range j.Nodes {
		delete(names, node.NodeName())
		delete(names, node.Observed.Kubelet.NodeName)
	}
	return slices.Sorted(maps.Keys(names))
}

// oldTrusters may trust only a CA from before the one in use. Most programs read it once, even those that reload their token.
func (r rotation) oldTrusters() dependents {
	objects, swapped := r.objects(), time.Time{}
	if objects.Problem != "" {
		return dependents{byHand("The pods", "cannot be listed: "+objects.Problem, "kubectl get pods -A")}
	}
	for _, node := range r.controlPlanes {
		swapped = later(swapped, r.clusterTime(node, node.Observed.Authorities[ClusterCA].Cert.Modified))
	}
	all := r.olderPods(hasToken, func(namespace string) time.Time {
		changed := swapped
		for _, root := range objects.RootCAs {
			changed = later(changed, root.Changed[namespace])
		}
		return changed
	}, "started before its namespace had the new CA")
	current := r.standing.inUse(ClusterCA).Leaf()
	for _, node := range r.Nodes {
		for _, login := range rules.Filter(node.Observed.Use.Plugins, func(p PluginLogin) bool { return len(p.CA) > 0 && !p.CA.HasCA(current) }) {
			all = append(all, r.writerOf(login, node, "lacks the new CA")...)
		}
	}
	return all
}

// refreshTokens restarts the kubelets that have tokens of the old key in their pods. Left alone they would take 48 minutes.
func (r rotation) refreshTokens() (Round, error) {
	holdsOld := func(node Node) bool { return node.Observed.Use.Tokens[r.account.from].Count > 0 }
	if r.goal.Rehearsing || !slices.ContainsFunc(r.Nodes, holdsOld) {
		return Round{}, nil
	}
	since := r.signingSince()
	round, err := r.round(stance{
		phase: "reissue", does: "have the kubelets fetch new tokens for their pods",
		judge: loading(nil, func(node Node) map[string]finding.Finding {
			if !holdsOld(node) || r.clusterTime(node, node.Observed.Components[Kubelet].Started).After(since) {
				return nil
			}
			return map[string]finding.Finding{Kubelet: finding.New(finding.Rotated, Kubelet, "it keeps tokens from the key that is given up")}
		}),
	})
	if err != nil || round.Pending {
		return round, err
	}
	return r.await("the pods' new tokens", nil) // Those that stay are named as dependents.
}

// awaitTokenReaders lets the programs that reload their token do so. client-go looks once a minute.
func (r rotation) awaitTokenReaders() (Round, error) {
	const reloadTime, refreshTime = 65 * time.Second, 2 * time.Minute
	var wait time.Duration
	for _, node := range r.Nodes {
		// Pods that have started since then had no old token.
		written, limit := node.Observed.Use.Tokens[r.account.to].Newest, node.Observed.Components[Kubelet].Started.Add(refreshTime)
		wait = max(wait, slices.MinFunc([]time.Time{written, limit}, time.Time.Compare).Add(reloadTime).Sub(node.Observed.Now))
	}
	allAreNew := len(r.olderPods(hasToken, always(r.signingSince()), "")) == 0
	if wait = wait.Round(time.Second); wait <= 0 || allAreNew || r.goal.Rehearsing || !r.switchedAccountKey() {
		return Round{}, nil
	}
	return pause("wait for the pods to read their new tokens", min(wait, reloadTime)), nil
}
