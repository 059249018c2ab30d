package plan

import (
	"cmp"
	"path"
	"slices"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/inventory"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

// enrolment gives hosts what kubeadm cannot, where the outside signer keeps a CA's key. kubeadm then signs nothing with
// that CA, and passes no key from one control plane to the next. An open rotation needs the same.
type enrolment struct {
	job
	// founds is set while kubeadm has run on no control plane.
	founds      bool
	authorities map[CA]Authority
	// model is set while a rotation is open. A new control plane gets its files.
	model Node
}

// enrol decides the next round before kubeadm runs. A new cluster takes two: the first makes the keys that the second shares.
func enrol(cluster Cluster, goal Goal) (Round, error) {
	inRotation := readStanding(cluster.Nodes).isOpen()
	if len(cluster.Signer.Keyless) == 0 && !inRotation {
		return Round{}, nil
	}
	e, err := newEnrolment(cluster, goal)
	if err != nil || !slices.ContainsFunc(CAs, e.isKeyless) && !inRotation {
		return Round{}, err
	}
	if err := e.checkNewcomers(); err != nil {
		return Round{}, err
	}
	round, err := e.round(stance{
		phase: seedPhase, does: "give the hosts what kubeadm cannot sign", place: e.materials, beside: e.heldTimer, judge: e.credentials,
	})
	round.ExternalCA, round.InRotation = true, e.model.Observed != nil
	if round.Again = round.Pending && !goal.DryRun; !round.Pending {
		round.Summary = nil
	}
	return round, err
}

func newEnrolment(cluster Cluster, goal Goal) (enrolment, error) {
	e := enrolment{job: job{Cluster: cluster, goal: goal, now: cluster.Now()}}
	e.Nodes = rules.Filter(cluster.Nodes, func(n Node) bool { return n.Observed != nil })
	e.controlPlanes = rules.Filter(e.Nodes, Node.isControlPlane)
	// The others take their keys from one that runs, or else from the one that will run first.
	slices.SortStableFunc(e.controlPlanes, func(a, b Node) int { return cmp.Compare(e.rank(a), e.rank(b)) })
	e.founds = len(e.controlPlanes) == 0 || e.controlPlanes[0].Observed.BeforeKubeadm
	settled := Plan{fleet: &fleet{}}
	settled.settleAuthorities(e.Nodes, e.Signer, nil, e.now)
	e.authorities = settled.Authorities
	if standing := readStanding(e.Nodes); standing.isOpen() {
		e.model = standing.model()
	}

	silent := slices.ContainsFunc(cluster.Nodes, func(n Node) bool { return n.isControlPlane() && n.Observed == nil })
	hasFirst := slices.ContainsFunc(e.controlPlanes, func(n Node) bool { return n.Name() == e.First && !n.OutsideLimit })
	if e.founds && (silent || !hasFirst) {
		return e, finding.Refuse(finding.HostAbsent, "bring every control plane back, and run without --limit",
			"refusing to start a new cluster: a control plane did not answer, or the first one, %s, is not in this run", e.First)
	}
	return e, nil
}

func (e enrolment) rank(node Node) int {
	return slices.Index([]bool{!node.Observed.BeforeKubeadm, node.Name() == e.First, true}, true)
}

// isKeyless is false in a running cluster that has yet to move to the signer's CA.
func (e enrolment) isKeyless(ca CA) bool {
	return e.authorities[ca].Outside || e.founds && e.Signer.Keyless[ca] != nil && slices.Contains(e.controlPlanes[0].ownCAs(), ca)
}

// ownCAs are those that kubeadm needs on a control plane.
func (n Node) ownCAs() []CA {
	return rules.Filter(CAs, func(ca CA) bool { return ca != EtcdCA || n.Variables.KubeadmRunsEtcd() })
}

func (h Host) lacksKubeletConf() bool {
	config := h.Credentials[KubeletConf].Config
	return config == nil || !config.Exists
}

func (h Host) hasCredentialUnder(ca CA) bool {
	return slices.ContainsFunc(Kinds, func(kind Kind) bool {
		_, exists := h.Credentials[kind.Name]
		return exists && kind.CA == ca
	})
}

// awaitsJoin reports a host that has been given its kubelet's login, and so seems to have lost its kubelet.conf.
// kubeadm would refuse it if it got one. Only hosts under a CA without its key get a login before they join.
func (h Host) awaitsJoin(cluster Authority) bool {
	_, expected := h.Credentials[KubeletConf]
	return cluster.Holder == "" && h.BeforeKubeadm && expected && h.lacksKubeletConf()
}

// isNewcomer goes by the files by which Kubespray decides to run kubeadm.
func (n Node) isNewcomer() bool {
	if n.isControlPlane() {
		return !n.OutsideLimit && n.Observed.BeforeKubeadm
	}
	return !n.OutsideLimit && n.Observed.lacksKubeletConf()
}

func (e enrolment) checkNewcomers() error {
	newcomers, keyless := rules.Filter(e.Nodes, Node.isNewcomer), slices.ContainsFunc(CAs, e.isKeyless)
	switch {
	case len(newcomers) > 0 && keyless && readStanding(e.Nodes).record != nil:
		return finding.Refuse(finding.RotationOpen, "finish it with rotate_kube_ca.yml, on an inventory without that host",
			"refusing to let %s join: a rotation is open", newcomers[0].Name())
	case len(e.goal.Previous) > 2:
		return finding.Refuse(finding.NotWorking, "look for something that rewrites the files",
			"the new hosts still lack files after %d rounds", len(e.goal.Previous))
	}
	for _, node := range newcomers {
		var err error
		if keyless {
			err = e.checkSignerServes(node)
		}
		if err == nil && e.model.Observed != nil && node.isControlPlane() {
			err = e.checkCanFollow(node)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (e enrolment) checkSignerServes(node Node) error {
	if why, fix := e.badSetting(node); why != "" {
		return finding.Refuse(finding.BadInventory, fix, "refusing to set %s up: %s", node.Name(), why)
	}
	for _, ca := range rules.Filter(CAs, e.isKeyless) {
		if own := node.Observed.Authorities[ca]; own.Key.Exists || own.Cert.Exists && !own.Cert.Certs.HasCA(e.Signer.Keyless[ca]) {
			return finding.Refuse(finding.CADiffers, "move that certificate and its key away, or correct kube_certs_ca_cert",
				"refusing to set %s up: %s has a key beside it, or is not the signer's CA", node.Name(), own.Cert.Path)
		}
	}
	return e.checkKeysFor(node)
}

// badSetting finds a variable of Kubespray's that counts on a CA's key.
func (e enrolment) badSetting(node Node) (why, fix string) {
	v, keyless := node.Variables, e.isKeyless(ClusterCA)
	// Whether Kubespray fetches the pair for Cilium depends on its release.
	fetchesEtcdClient := v.SharesEtcdClient() && (v.NetworkPlugin == "flannel" || v.NetworkPlugin == "calico")
	switch {
	case keyless && !v.KubeletRotates && !e.initialises(node):
		return "its kubelet would pass over the login that it is given, and wait for the cluster to sign one",
			"set kubelet_rotate_certificates to true"
	case keyless && v.ServingRotates:
		return "its kubelet would wait for the cluster to sign a serving certificate, and serve no logs",
			"set kubelet_rotate_server_certificates to false, and see kube_certs_sign_kubelets"
	case node.isControlPlane() && v.KubeadmRenews:
		return "Kubespray's timer cannot renew what the outside signer signs",
			"set auto_renew_certificates to false, and run renew.yml on a schedule"
	case !node.isControlPlane() && fetchesEtcdClient && !node.Observed.Credentials[EtcdClientCert].Key.Exists:
		return "for " + string(v.NetworkPlugin) + " on kubeadm's etcd, Kubespray would copy the CAs' keys to it",
			"use another etcd_deployment_type, or Calico with calico_datastore: kdd"
	}
	return "", ""
}

// checkKeysFor finds a key that a new control plane needs and nobody can give it.
func (e enrolment) checkKeysFor(node Node) error {
	if !node.isControlPlane() {
		return nil
	}
	for _, ca := range rules.Filter(node.ownCAs(), func(ca CA) bool { return !e.isKeyless(ca) }) {
		if authority := e.authorities[ca]; authority.Holder == "" && (authority.Cert != nil || !e.founds) {
			return finding.Refuse(finding.ExternalCA,
				"if the signer has it, add that CA to kube_certs_ca_cert; if the certificate is a leftover, move it away",
				"refusing to set %s up: no control plane that answered has the key of %s", node.Name(), node.path(CertFile(ca)))
		}
	}
	if !e.founds && e.accountKey() == "" {
		return finding.Refuse(finding.KeyMissing, "bring back a control plane that has it",
			"refusing to set %s up: no control plane that answered has %s", node.Name(), node.path(AccountKeyFile))
	}
	return nil
}

// accountKey is "" until the first control plane has made it. One that a newcomer brought does not count in a running cluster.
func (e enrolment) accountKey() pki.KeyID {
	for _, holder := range e.controlPlanes {
		if key := holder.Observed.material(AccountKeyFile).Key; key != "" && (e.founds || !holder.Observed.BeforeKubeadm) {
			return key
		}
	}
	return ""
}

func (e enrolment) initialises(node Node) bool { return e.founds && node.Name() == e.First }

// materials are the CAs and keys that a new control plane lacks. No CA that it has is replaced.
func (e enrolment) materials(node Node) []Placement {
	if !node.isNewcomer() || !node.isControlPlane() {
		return nil
	}
	if e.model.Observed != nil {
		return e.modelled()
	}
	var files []Placement
	newKey := &Recipe{Makes: NewKey, Key: node.Variables.KeySpec()}
	for _, ca := range node.ownCAs() {
		authority, own := e.authorities[ca], node.Observed.Authorities[ca]
		if authority.Holder != "" && (!own.Cert.Exists || !own.Key.Exists) {
			files = append(files, Placement{File: KeyFile(ca), Want: Material{Key: pki.KeyIDOf(authority.Cert.PublicKey)}})
		}
		switch {
		case own.Cert.Exists:
		case authority.Cert != nil:
			files = append(files, Placement{File: CertFile(ca), Want: Material{Certs: authority.Trusted}})
		case e.isKeyless(ca):
			files = append(files, Placement{File: CertFile(ca), Want: Material{Certs: pki.Certs{e.Signer.Keyless[ca]}}})
		case e.initialises(node):
			files = append(files,
				Placement{File: KeyFile(ca), Make: newKey},
				Placement{File: CertFile(ca), Make: &Recipe{Makes: FirstCA, CA: ca, Validity: time.Duration(node.Variables.CAValidity)}})
		}
	}
	if key := e.accountKey(); key != "" {
		return append(files,
			Placement{File: AccountKeyFile, Want: Material{Key: key}}, Placement{File: AccountPublicFile, Want: Material{Public: []pki.KeyID{key}}})
	}
	if e.initialises(node) {
		files = append(files, Placement{File: AccountKeyFile, Make: newKey})
	}
	return files
}

// credentials judges those that kubeadm needs on the host and could not make.
func (e enrolment) credentials(want Wanted, node Node, authorities map[CA]Authority, now time.Time) Verdict {
	c := &hostCheck{want: want, host: *node.Observed, authorities: authorities, now: now}
	c.host.Kubelet.NodeName = want.NodeName // The kubelet may not be set up yet.
	for _, kind := range rules.Filter(Kinds, func(kind Kind) bool { return e.needs(node, kind, want) }) {
		if kind.Name == KubeletConf && !e.initialises(node) {
			c.checkJoiningLogin(kind)
			continue
		}
		// kubeadm publishes the administrator's server to the hosts that join, and calls it before this host's own is up.
		if c.want.Server = want.Server; kind.Name == AdminConf || kind.Name == SuperAdminConf {
			c.want.Server = node.Variables.WorkerServer(false, e.controlPlanes[0].APIServer())
		}
		// kubeadm would keep a kubeconfig from a try with another address.
		credential, exists := c.host.Credentials[kind.Name]
		if !exists || credential.Config != nil && credential.Config.Server != c.want.Server {
			credential = kind.Absent(node.Variables.Paths())
		}
		c.checkCredential(kind, credential)
	}
	return Verdict{Changes: c.Changes, Blocked: c.Blocked}
}

func (e enrolment) needs(node Node, kind Kind, want Wanted) bool {
	credential, exists := node.Observed.Credentials[kind.Name]
	switch {
	case node.OutsideLimit || kind.Name == KubeletCert || !e.supplies(node, kind):
		return false
	case !node.isControlPlane():
		return node.isNewcomer() && kind.Name == KubeletConf
	case kind.Name == APIServerCert && credential.Leaf() != nil && !node.isNewcomer():
		// Kubespray leaves this file alone under a CA without its key, but still points every kubeconfig at a new address.
		return len(want.APIServerNames.Without(pki.NamesOf(credential.Leaf()))) > 0
	default:
		// Under a CA without its key, the kubeadm commands of an upgrade insist on this file on every control plane.
		return node.isNewcomer() || kind.Name == SuperAdminConf && !exists
	}
}

// checkJoiningLogin orders the login alone. kubeadm join refuses a host that has a kubelet.conf, and the kubelet
// writes one by itself, for the certificate that it finds in place of the one that it would ask for.
func (c *hostCheck) checkJoiningLogin(kind Kind) {
	want, pair := rules.Leaf{Identity: c.nodeIdentity(kind)}, c.host.Kubelet.Current
	change := Change{Name: kind.Name, Path: pair.Cert.Path}
	c.order(&change, kind.CA, want.Identity, pair, append(c.leafFindings(kind.CA, want, pair), checkNodeSubject(want.Identity, pair)...))
	if change.Issue != nil {
		change.Issue.Keep, change.Issue.Reuses = "", nil // The old key may have come from another host.
		c.Changes = append(c.Changes, change)
	}
}

// Absent is a credential of this kind whose files do not exist. It is not for KubeletCert.
func (k Kind) Absent(paths inventory.KubePaths) state.Credential {
	var credential state.Credential
	stem := path.Join(paths.CertDir, k.Name)
	credential.Cert.Path, credential.Key.Path = stem+".crt", stem+".key"
	if k.Form == rules.InKubeconfig {
		file := state.File{Path: path.Join(paths.ConfigDir, k.Name)}
		credential.Config, credential.Cert.File, credential.Key.File = &state.Kubeconfig{File: file}, file, file
	}
	return credential
}
