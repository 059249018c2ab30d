package plan

import (
	"crypto/x509"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"clustercerts/internal/inventory"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

// world is a cluster whose programs keep what they read at their start, as the real ones do. Its certificates are imagined.
// After every single write and restart it checks with crypto/x509 that everyone can still connect, by the files that flags name.
type world struct {
	t      *testing.T
	random *rand.Rand
	now    time.Time
	nodes  []Node
	// loaded is the host as each program found it, by "host/component".
	loaded    map[string]Host
	published map[Publication]pki.Certs
	// joins has the bootstrap tokens, with their times.
	joins map[string]time.Time
	// tokens has the key of each token Secret.
	tokens map[string]pki.KeyID
	// root is kube-root-ca.crt.
	root    RootCA
	pods    []*simulatedPod
	history []string
	// outage is set while the operator has accepted one.
	outage bool
	signer Signer
	// staff is a login from a CA of the operator's, where the API servers' bundle has that.
	staff pki.Certs
	// signed counts the outside signer's calls, by host and credential.
	signed map[string]int
}

type simulatedPod struct {
	name             string
	reloads          bool
	started, written time.Time
	ca               pki.Certs
	// file is the key of its token file, and held that of the token in its memory.
	file, held pki.KeyID
	// guarded is set where a budget forbids its eviction.
	guarded, hasEmptyDir bool
}

func newWorld(t *testing.T, seed uint64) *world {
	fixture := newKubeCluster(t, 30*kubeDay)
	w := &world{
		t: t, random: rand.New(rand.NewPCG(seed, 0)), now: fixture.now, nodes: fixture.nodes(), //nolint:gosec // A seeded history.
		loaded: map[string]Host{}, published: map[Publication]pki.Certs{}, signed: map[string]int{},
	}
	for i := range w.nodes {
		vars := &w.nodes[i].Variables
		vars.AllowOutage, vars.CAValidity, vars.ConfigDir = true, inventory.Duration(10*kubeYear), "/etc/kubernetes"
		w.imagineFiles(w.nodes[i], fixture.began)
		for component := range w.nodes[i].Observed.Components {
			w.loaded[w.nodes[i].Name()+"/"+component] = *w.nodes[i].Observed
		}
	}
	w.published[ClusterInfo], w.root.Certs = w.ca(), w.ca()
	w.pods = []*simulatedPod{{name: "reloads", reloads: true}, {name: "reads-once"}}
	w.restartPods()
	return w
}

// imagineFiles spares the histories all cryptography.
func (w *world) imagineFiles(node Node, day time.Time) {
	host, cas := node.Observed, map[CA]*x509.Certificate{}
	for ca, pair := range host.Authorities {
		cas[ca] = pki.ImagineCA(string(ca), "first "+string(ca), 10*kubeYear, day)
		if pair.Cert.Certs, pair.Key.Exists = (pki.Certs{cas[ca]}), node.isControlPlane(); pair.Key.Exists {
			pair.Key.ID = pair.Cert.Certs.Key()
		}
		if host.Authorities[ca] = pair; ca != ClusterCA && !node.isControlPlane() {
			delete(host.Authorities, ca)
		}
	}
	for name, credential := range host.Credentials {
		real, kind := credential.Leaf(), KindNamed(name)
		issue := Issue{CA: kind.CA, Issue: rules.Issue{Identity: pki.Identity{
			CommonName: real.Subject.CommonName, Organization: kind.Organization, Names: pki.NamesOf(real), Usages: kind.Usages, Validity: kubeYear,
		}}}
		if name == KubeletCert {
			issue.CA = ThrowawayCA
		}
		credential.Cert.Certs = issue.imagined(map[CA]Authority{kind.CA: {Cert: cas[kind.CA]}}, state.Pair{}, node.Name()+name, day)
		if credential.Key.ID = credential.Cert.Certs.Key(); credential.Config != nil {
			credential.Config.CA = pki.Certs{cas[ClusterCA]}
		}
		host.Credentials[name] = credential
	}
	host.Kubelet.Current = host.Credentials[KubeletConf].Pair
	if admin := host.Credentials[AdminConf]; node.isControlPlane() {
		host.Materials = map[string]Material{AccountKeyFile: {Key: "first sa"}, AccountPublicFile: {Public: []pki.KeyID{"first sa"}}}
		host.Kubeconfigs = []state.SharedKubeconfig{{
			File:     state.File{Path: "/root/.kube/config"},
			Contexts: []state.SharedContext{{KubeContext: admin.Config.KubeContext, Client: admin.Cert.Certs}},
		}}
		host.Use.Timer.Installed = true
	}
	host.Named = kubeadmsFlags(slices.Sorted(maps.Keys(host.Components))...)
	host.Use.Discovery = &state.CertFile{Certs: pki.Certs{cas[ClusterCA]}}
}

func (w *world) ca() pki.Certs { return w.nodes[0].Observed.Authorities[ClusterCA].Cert.Certs }

func (w *world) controlPlanes() []Node { return rules.Filter(w.nodes, Node.isControlPlane) }

func (w *world) note(format string, args ...any) {
	w.history = append(w.history, fmt.Sprintf(format, args...))
}

func (w *world) require(ok bool, format string, args ...any) {
	w.t.Helper()
	if !ok {
		w.t.Fatalf("%s\nafter: %q", fmt.Sprintf(format, args...), w.history[max(0, len(w.history)-40):])
	}
}

func (w *world) pass(time time.Duration) {
	w.now = w.now.Add(time)
	for _, pod := range w.pods {
		if pod.reloads && w.now.Sub(pod.written).Minutes() >= 1 {
			pod.held = pod.file
		}
	}
	for _, node := range w.nodes {
		node.Observed.Now = w.now
	}
}

func (w *world) newToken(pod *simulatedPod) {
	servers := w.controlPlanes()
	pod.file, pod.written = w.reads(servers[w.random.IntN(len(servers))], APIServer, "service-account-signing-key-file").Key, w.now
}

func (w *world) restartPods() {
	w.pass(2 * time.Second)
	for _, pod := range w.pods {
		w.start(pod)
	}
	w.pass(2 * time.Second)
}

func (w *world) start(pod *simulatedPod) {
	w.newToken(pod)
	pod.started, pod.held, pod.ca = w.now, pod.file, w.root.Certs
}

func (w *world) evict(workload Workload) {
	w.note("evict %s", workload.Name)
	if pod := w.pods[slices.IndexFunc(w.pods, func(p *simulatedPod) bool { return p.name == workload.Name })]; !pod.guarded {
		w.start(pod)
	}
	w.pass(time.Second)
	w.checkConnections()
}

func (w *world) restart(node Node, component string) {
	w.note("restart %s on %s", component, node.Name())
	*node.Observed = node.Observed.restarted(component)
	w.loaded[node.Name()+"/"+component] = *node.Observed
	w.pass(2 * time.Second)
	if ca := w.reads(node, ControllerManager, rootCAFlag).Certs; component == ControllerManager && !sameCerts(ca, w.root.Certs) {
		w.root = RootCA{Certs: ca, Changed: map[string]time.Time{"default": w.now}}
	}
	if component == Kubelet && !node.isControlPlane() {
		for _, pod := range w.pods {
			w.newToken(pod)
		}
	}
	w.checkConnections()
}

// reads is what the program has of the file that its flag names: the present content if it reloads that, else the one from its start.
func (w *world) reads(node Node, component, option string) Material {
	host := w.loaded[node.Name()+"/"+component]
	for _, n := range host.Named {
		if n.Component == component && n.Option == option {
			if reloads := strings.HasSuffix(option, "client-ca-file") || option == signingFlag; reloads {
				host = *node.Observed
			}
			return host.material(n.Holds)
		}
	}
	return Material{}
}

// trusts is what a control plane's servers take the CA's logins from.
func (w *world) trusts(node Node, ca CA) pki.Certs {
	option := map[CA]string{ClusterCA: "client-ca-file", FrontProxyCA: "requestheader-client-ca-file", EtcdCA: "trusted-ca-file"}[ca]
	return w.reads(node, VerifierOf(ca), option).Certs
}

func (w *world) accepts(trusts, chain pki.Certs, usage x509.ExtKeyUsage) bool {
	return sharedJudge.accepts(w.t, trusts, chain, usage, w.now)
}

func (w *world) takesToken(server Node, key pki.KeyID) bool {
	return slices.Contains(w.reads(server, APIServer, "service-account-key-file").tokenKeys(), key)
}

func (w *world) checkConnections() {
	if w.outage {
		return
	}
	for _, server := range w.controlPlanes() {
		served := server.Observed.Credentials[APIServerCert].Cert.Certs
		for _, node := range w.nodes {
			w.checkHost(node.Name()+"'s files", *node.Observed, "", server)
			for component := range node.Observed.Components {
				w.checkHost(component+" on "+node.Name(), w.loaded[node.Name()+"/"+component], component, server)
			}
			login := w.loaded[server.Name()+"/"+APIServer].Credentials[KubeletClientCert].Cert.Certs
			w.require(w.accepts(w.reads(node, Kubelet, "client-ca-file").Certs, login, x509.ExtKeyUsageClientAuth),
				"%s cannot reach the kubelet on %s", server.Name(), node.Name())
		}
		if w.staff != nil {
			w.require(w.accepts(w.trusts(server, ClusterCA), w.staff, x509.ExtKeyUsageClientAuth), "%s refuses the staff", server.Name())
		}
		for _, pod := range w.pods {
			w.require(w.accepts(pod.ca, served, x509.ExtKeyUsageServerAuth), "the pod %s does not trust %s", pod.name, server.Name())
			w.require(!pod.reloads || w.takesToken(server, pod.held), "%s refuses the token of the pod %s", server.Name(), pod.name)
		}
	}
}

// checkHost tries the logins that a component holds, or all of them, on one control plane.
func (w *world) checkHost(who string, host Host, component string, server Node) {
	for name, credential := range host.Credentials {
		kind := KindNamed(name)
		if component != "" && kind.Component != component || kind.Verifier == "" || kind.Component == KubeadmEtcd && component != "" {
			continue
		}
		w.require(w.accepts(w.trusts(server, kind.CA), credential.Cert.Certs, x509.ExtKeyUsageClientAuth),
			"%s refuses %s of %s", server.Name(), name, who)
		trusted, served := host.Authorities[EtcdCA].Cert.Certs, EtcdServerCert
		if credential.Config != nil {
			trusted, served = credential.Config.CA, APIServerCert
		} else if kind.CA != EtcdCA {
			continue
		}
		w.require(w.accepts(trusted, server.Observed.Credentials[served].Cert.Certs, x509.ExtKeyUsageServerAuth),
			"%s of %s does not trust %s", name, who, server.Name())
	}
}

func (w *world) survey() Cluster {
	cluster := Cluster{Controller: w.now, Nodes: slices.Clone(w.nodes), Signer: w.signer}
	for i, node := range w.nodes {
		host := *node.Observed
		if host.Use.Tokens = map[pki.KeyID]TokenFiles{}; node.isControlPlane() {
			host.Use.Servers = w.trials(node)
		} else {
			for _, pod := range w.pods {
				host.Use.Tokens[pod.file] = TokenFiles{Count: 1, Newest: pod.written}
			}
		}
		cluster.Nodes[i].Observed = &host
	}
	objects := &Objects{Published: maps.Clone(w.published), RootCAs: []RootCA{w.root}, JoinSecrets: maps.Clone(w.joins)}
	objects.Secrets = maps.Clone(w.tokens)
	for _, pod := range w.pods {
		objects.Workloads = append(objects.Workloads, Workload{
			Namespace: "default", Kind: Deployment, Name: pod.name, HasToken: true, HasEmptyDir: pod.hasEmptyDir,
			Pods: []Pod{{Name: pod.name, Start: pod.started}},
		})
	}
	cluster.Nodes[0].Observed.Use.Objects = objects
	return cluster
}

// trials also lets the API server add its CAs to the ConfigMap, which never loses one by itself.
func (w *world) trials(node Node) map[string]Acceptance {
	servers := map[string]Acceptance{APIServer: {Of: map[pki.KeyID]bool{}}, KubeadmEtcd: {Of: map[pki.KeyID]bool{}}}
	for _, ca := range CAs {
		for _, cert := range node.Observed.TrialCAs(ca) {
			login := pki.Certs{pki.ImagineLeaf(cert, pki.Identity{Usages: rules.Client, Validity: time.Hour}, pki.ImagineKey(""), w.now)}
			if cross := node.Observed.material(CrossFile).Certs; pki.SameCA(cross.Leaf(), cert) {
				login = append(login, cross[0])
			}
			servers[VerifierOf(ca)].Of[pki.KeyIDOf(cert.PublicKey)] = w.accepts(w.trusts(node, ca), login, x509.ExtKeyUsageClientAuth)
		}
	}
	for _, key := range rules.Filter(node.Observed.TrialAccountKeys(), func(key pki.KeyID) bool { return key != "" }) {
		servers[APIServer].Of[key] = w.takesToken(node, key)
	}
	servers[APIServer] = Acceptance{Of: servers[APIServer].Of, Signs: w.reads(node, APIServer, "service-account-signing-key-file").Key}
	for _, entry := range []Publication{ClientCA, RequestHeaderCA} {
		w.published[entry] = slices.Concat(w.published[entry], w.trusts(node, publishedCAs[entry])).Unique()
	}
	return servers
}

// actions are the round's single writes and restarts. The hosts write side by side, in any order.
func (w *world) actions(round Round) []func() {
	var actions []func()
	queues := map[string][]Change{}
	for name, work := range round.Work {
		queues[name] = work.Changes
		for _, workload := range work.Evict {
			actions = append(actions, func() { w.evict(workload) })
		}
	}
	for len(queues) > 0 {
		node := w.nodes[w.random.IntN(len(w.nodes))]
		if queue := queues[node.Name()]; len(queue) > 0 {
			w.checkPossible(node, queue[0], round)
			actions, queues[node.Name()] = append(actions, func() { w.write(node, queue[0], round) }), queue[1:]
		} else {
			delete(queues, node.Name())
		}
	}
	for _, turn := range rules.Filter(round.Turns, round.isNeeded) {
		node := w.nodes[slices.IndexFunc(w.nodes, func(n Node) bool { return n.Name() == turn.Host })]
		actions = append(actions, func() { w.restart(node, turn.Component) })
	}
	for _, node := range rules.Filter(w.nodes, func(n Node) bool { return round.Waves[n.Name()] > 0 }) {
		actions = append(actions, func() { w.restart(node, Kubelet) })
	}
	return actions
}

// checkPossible sees that whoever is to sign or seal has the key.
func (w *world) checkPossible(node Node, change Change, round Round) {
	named := func(name string) Host {
		return *w.nodes[slices.IndexFunc(w.nodes, func(n Node) bool { return n.Name() == name })].Observed
	}
	if change.NeedsKey() {
		w.require(node.isControlPlane() && named(change.Place.From).keyFile(change.Place.Want.Key) != "", "nobody can seal %s", change.Path)
	}
	if issue := change.Issue; issue != nil && issue.CA != ThrowawayCA && !issue.Outside {
		authority, files := round.Authorities[issue.CA], issue.CA
		if issue.SignedWith != "" {
			files = issue.SignedWith
		}
		w.require(named(authority.Holder).material(KeyFile(files)).Key.Fits(authority.Cert), "%s cannot sign %s", authority.Holder, change.Path)
	}
}

func (w *world) write(node Node, change Change, round Round) {
	w.note("%s on %s", change.Path, node.Name())
	if p := change.Place; p != nil && p.Want.Key != "" && p.From == "" {
		w.require(node.Observed.keyFile(p.Want.Key) != "", "%s lacks the key for %s", node.Name(), p.File)
	}
	if issue := change.Issue; issue != nil && issue.Outside && issue.Reuses == nil {
		w.signed[node.Name()+" "+change.Key()]++
	}
	switch change.Does {
	case Publish:
		w.published[Publication(change.Path)] = change.CA
	case DeleteSecret:
		delete(w.joins, change.Path)
	case RenewToken:
		w.tokens[change.Path] = w.reads(node, ControllerManager, "service-account-private-key-file").Key
	default:
		*node.Observed = node.Observed.after(change, round.Authorities, w.now)
	}
	w.pass(time.Second)
	w.checkConnections()
}

const never = -1

// run plays a job as the role does, and is killed after so many writes and restarts.
func (w *world) run(goal Goal, killAfter int) (last Round, killed bool, err error) {
	w.note("run %s until %q, now=%t", goal.Name, goal.Until, goal.Regardless)
	for {
		if last, err = NextFor(w.survey(), goal); err != nil || !last.Pending {
			return last, false, err
		}
		w.note("round %s", last.Summary)
		w.checkIssuer(last)
		for _, act := range w.actions(last) {
			if killAfter--; killAfter == never {
				return last, true, nil
			}
			act()
		}
		if w.pass(last.Wait + time.Second); goal.Name == "converge" {
			return last, false, nil
		}
		goal.Previous = append(goal.Previous, last.Phase)
	}
}

func (w *world) mustRun(goal Goal) Round {
	w.t.Helper()
	last, _, err := w.run(goal, never)
	w.require(err == nil, "%v", err)
	return last
}

// keys are all the private keys in use.
func (w *world) keys() map[pki.KeyID]string {
	keys := map[pki.KeyID]string{}
	for _, node := range w.nodes {
		for name, credential := range node.Observed.Credentials {
			keys[credential.Key.ID] = node.Name() + " " + name
		}
		for _, file := range slices.AppendSeq(KeyFiles(), maps.Keys(node.Observed.Materials)) {
			keys[node.Observed.material(file).Key] = node.Name() + " " + file
		}
		for _, root := range node.Observed.Kubeconfigs {
			keys[root.Contexts[0].Client.Key()] = node.Name() + " root"
		}
	}
	delete(keys, "")
	return keys
}

// requireClosed sees that nothing of a rotation is left, and that every copy has the one CA.
func (w *world) requireClosed() {
	w.t.Helper()
	for _, node := range w.nodes {
		host := node.Observed
		for _, file := range append(stagedFiles(), RotationFile, CrossFile) {
			_, exists := host.Material(file)
			w.require(!exists, "%s is left on %s", file, node.Name())
		}
		for name, credential := range host.Credentials {
			w.require(len(credential.Cert.Certs) == 1 || name == KubeletCert, "%s on %s has a chain", name, node.Name())
			w.require(credential.Config == nil || sameCerts(credential.Config.CA, w.ca()), "%s on %s has other CAs", name, node.Name())
		}
		for ca, pair := range host.Authorities {
			w.require(len(pair.Cert.Certs) == 1 && sameCerts(pair.Cert.Certs, ours(w.trusts(w.nodes[0], ca))), "%s on %s has other CAs", ca,
				node.Name())
		}
		for _, n := range rules.Filter(host.Named, Named.IsElsewhere) {
			held := ours(host.material(n.Holds).Certs)
			w.require(len(held) == 0 || sameCerts(held, host.Authorities[n.Flag().CA].Cert.Certs), "%s on %s has other CAs", n, node.Name())
		}
		w.require(!host.Use.Timer.Held && sameCerts(host.Use.Discovery.Certs, w.ca()),
			"%s has a held timer or an old discovery file", node.Name())
	}
	w.require(sameCerts(w.published[ClusterInfo], w.ca()) && sameCerts(ours(w.published[ClientCA]), w.ca()) &&
		len(ours(w.published[RequestHeaderCA])) == 1,
		"a ConfigMap has other CAs")
	ordinary, err := Next(w.survey())
	require.NoError(w.t, err)
	w.require(len(ordinary.Work)+len(ordinary.Warnings) == 0 &&
		ordinary.Undone == nil, "an ordinary run has work: %v %v", ordinary.Warnings, ordinary.Undone)
}
