package plan

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

func TestKubespraysRestartsAreThoseOfServersOlderThanItsRequest(t *testing.T) {
	const policy = "/etc/kubernetes/audit-policy/policy.yaml"
	c := newKubeCluster(t, 360*kubeDay)
	next := func() Round {
		round, err := NextFor(Cluster{Nodes: c.nodes(), Controller: c.now}, Goal{Name: "restart"})
		require.NoError(t, err)
		return round
	}
	for _, node := range []*Node{c.cp1, c.cp2} {
		node.Observed.Asked = []state.File{c.file(policy), c.file(AskedFile)}
	}
	assert.False(t, next().Pending, "both are newer, and due certificates are not this goal's")

	c.cp1.Observed.Asked[0].Modified = c.now.Add(-time.Hour)
	assert.Equal(t, []Turn{{"cp1", APIServer}}, next().Turns)
	assert.Equal(t, []string{policy}, next().Hosts["cp1"].Restarts[0].Files)
	assert.Empty(t, next().Work)

	c.cp2.Observed.Components[APIServer] = state.KubeProcess{Fault: "it is not running"}
	assert.Equal(t, []Turn{{"cp2", APIServer}, {"cp1", APIServer}}, next().Turns, "the one that the policy may have killed goes first")
	assert.True(t, next().Hosts["cp2"].Restarts[0].Recover)

	c.cp1.OutsideLimit = true
	assert.False(t, next().Pending)
}

// newcomer is a control plane that Kubespray has yet to join.
func (w *world) newcomer() Node {
	node := Node{Variables: w.nodes[0].Variables, Observed: &Host{
		Now: w.now, BeforeKubeadm: true, Authorities: map[CA]state.Pair{}, Credentials: map[string]state.Credential{},
	}}
	node.Variables.Name, node.Variables.IP, node.Variables.EtcdDeployment = "cp3", "192.0.2.9", "kubeadm"
	return node
}

// join enrols it, and then does what is left to kubeadm: the logins, from ca.key and with no chain.
func (w *world) join(node Node) {
	for goal := (Goal{Name: "seed"}); ; goal = goal.After(seedPhase) {
		cluster := w.survey()
		cluster.Nodes = append(cluster.Nodes, node)
		round, err := NextFor(cluster, goal)
		w.require(err == nil && round.InRotation && round.ExternalCA && len(round.Turns) == 0, "%v", err)
		if !round.Pending {
			break
		}
		for _, target := range append(slices.Clone(w.nodes), node) {
			for _, change := range round.Work[target.Name()].Changes {
				w.checkPossible(target, change, round)
				w.write(target, change, round)
			}
		}
	}
	host, model := node.Observed, w.nodes[0].Observed
	for _, name := range []string{AdminConf, "controller-manager.conf", "scheduler.conf", KubeletConf} {
		kind, credential := KindNamed(name), model.Credentials[name]
		identity := pki.Identity{CommonName: kind.CommonName, Organization: kind.Organization, Usages: kind.Usages, Validity: kubeYear}
		if name == KubeletConf {
			identity.CommonName = nodeUserPrefix + node.Name()
		}
		config, ca := *credential.Config, host.Authorities[ClusterCA].Cert.Certs
		credential.Cert.Certs = pki.Certs{pki.ImagineLeaf(ca.Leaf(), identity, pki.ImagineKey("cp3"+name), w.now)}
		config.CA, credential.Config, credential.Key.ID = ca, &config, credential.Cert.Certs.Key()
		host.Credentials[name] = credential
	}
	host.Kubelet = KubeletState{NodeName: node.Name(), Rotates: true, Current: host.Credentials[KubeletConf].Pair}
	host.BeforeKubeadm, host.Components, host.Named = false, maps.Clone(model.Components), model.Named
	host.Use.Discovery = &state.CertFile{Certs: model.Use.Discovery.Certs}
	w.nodes = append(w.nodes, node)
	w.loaded[node.Name()+"/"+Kubelet] = *host
	for component := range host.Components {
		w.loaded[node.Name()+"/"+component] = *host
		host.Components[component] = state.KubeProcess{PID: 1, Started: w.now.Add(time.Minute)}
	}
	w.pass(2 * time.Minute)
	w.checkConnections()
}

func TestAControlPlaneJoinsBetweenAnyTwoPhasesAndEveryClientGoesOn(t *testing.T) {
	for _, goal := range []Goal{until("stage"), until("trust"), until("reissue"), rotateNow} {
		t.Run(goal.Until, func(t *testing.T) {
			w := newWorld(t, 1)
			w.mustRun(goal)
			require.True(t, readStanding(w.nodes).isOpen())

			w.join(w.newcomer())

			for _, server := range w.controlPlanes() {
				assert.Contains(t, pki.NamesOf(server.Observed.Credentials[APIServerCert].Leaf()), "192.0.2.9")
			}
			w.mustRun(converge)
			w.follow(until("finish"))
		})
	}
}

func TestWithNoRotationOpenTheJoinIsLeftToKubeadm(t *testing.T) {
	w := newWorld(t, 1)
	cluster := w.survey()
	cluster.Nodes = append(cluster.Nodes, w.newcomer())
	round, err := NextFor(cluster, Goal{Name: "seed"})
	require.NoError(t, err)
	assert.False(t, round.Pending || round.InRotation || round.ExternalCA)
}

func TestANewControlPlaneWithAnotherClustersCAIsRefusedInARotation(t *testing.T) {
	w := newWorld(t, 1)
	w.mustRun(until("trust"))
	cluster, node := w.survey(), w.newcomer()
	other := pki.Certs{pki.ImagineCA("kubernetes", "other", kubeYear, w.now)}
	node.Observed.Authorities[ClusterCA] = state.Pair{Cert: state.CertFile{File: state.File{Exists: true}, Certs: other}}
	cluster.Nodes = append(rules.Filter(cluster.Nodes, Node.isControlPlane), node)
	_, err := NextFor(cluster, Goal{Name: "seed"})
	var refusal *finding.Refusal
	require.ErrorAs(t, err, &refusal)
	assert.Equal(t, finding.CADiffers, refusal.Code)
}
