package plan

import (
	"cmp"
	"crypto/x509"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"clustercerts/internal/finding"
	"clustercerts/internal/inventory"
	"clustercerts/internal/pki"
	"clustercerts/internal/state"
)

const (
	kubeDay  = inventory.Day
	kubeYear = 365 * kubeDay
	kubeLink = "/var/lib/kubelet/pki/" + KubeletCurrentLink
)

// kubeCluster is two control planes and a worker as Kubespray left them on the day it began. It is judged at now.
type kubeCluster struct {
	t            *testing.T
	began, now   time.Time
	cas          map[CA]pki.CA
	cp1, cp2, w1 *Node
}

func newKubeCluster(t *testing.T, age time.Duration) *kubeCluster {
	began := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	c := &kubeCluster{t: t, began: began, now: began.Add(age), cas: map[CA]pki.CA{}}
	for _, name := range CAs {
		c.cas[name] = c.newCA(string(name), 10*kubeYear)
	}
	c.cp1, c.cp2 = c.node("cp1", "192.0.2.1", "kube_control_plane"), c.node("cp2", "192.0.2.2", "kube_control_plane")
	c.w1 = c.node("w1", "192.0.2.3", "kube_node")
	return c
}

func (c *kubeCluster) newCA(name string, validity time.Duration) pki.CA {
	ca, err := pki.NewCA(name, pki.KeySpec{Type: "ecdsa"}, validity, c.began)
	require.NoError(c.t, err)
	return ca
}

func (c *kubeCluster) node(name, ip, group string) *Node {
	host := &Host{
		Now: c.now, Kubelet: KubeletState{NodeName: name, Rotates: true},
		Authorities: map[CA]state.Pair{}, Credentials: map[string]state.Credential{}, Components: map[string]state.KubeProcess{},
	}
	node := &Node{Observed: host, Variables: inventory.Kube{
		Host: inventory.Host{Name: inventory.HostName(name), Groups: []string{group}}, Addresses: inventory.Addresses{IP: ip},
		Validity: inventory.Duration(kubeYear), Port: 6443, DNSDomain: "cluster.local", ServiceAddresses: "10.233.0.0/18",
	}}
	controlPlane := node.Variables.IsControlPlane()
	for caName, ca := range c.cas {
		pair := state.Pair{Cert: state.CertFile{File: c.file(string(caName) + ".crt"), Certs: pki.Certs{ca.Cert}}}
		if controlPlane {
			pair.Key.ID = pki.KeyIDOf(ca.Cert.PublicKey)
		}
		host.Authorities[caName] = pair
	}
	for _, kind := range Kinds {
		if controlPlane || kind.Component == Kubelet {
			c.issue(node, kind.Name, c.began, nil)
			host.Components[cmp.Or(kind.Component, Kubelet)] = state.KubeProcess{PID: 1, Started: c.began.Add(time.Minute)}
		}
	}
	return node
}

func (c *kubeCluster) file(path string) state.File {
	return state.File{Path: path, Exists: true, Mode: 0o600, Modified: c.began}
}

// issue gives the node a credential as kubeadm or the kubelet would on that day. edit may change what it says, and who signs.
func (c *kubeCluster) issue(node *Node, name string, day time.Time, edit func(*pki.Identity, *pki.CA)) {
	kind, host := KindNamed(name), node.Name()
	ca := c.cas[kind.CA]
	identity := pki.Identity{
		CommonName: cmp.Or(kind.CommonName, host), Organization: kind.Organization, Usages: kind.Usages, Validity: kubeYear,
	}
	certPath, keyPath := name+".crt", name+".key"
	var config *state.Kubeconfig
	if strings.HasSuffix(name, ".conf") {
		certPath, keyPath = name, name
		config = &state.Kubeconfig{File: c.file(name), KubeContext: c.context()}
	}
	switch name {
	case APIServerCert:
		identity.Names, _ = node.Variables.APIServerNames()
		identity.Names = identity.Names.With(pki.Names{"192.0.2.1", "192.0.2.2"})
	case EtcdServerCert, EtcdPeerCert:
		identity.Names = pki.Names{host, "localhost", "127.0.0.1", node.Variables.IP}
	case KubeletConf:
		identity.CommonName, certPath, keyPath = "system:node:"+host, kubeLink, kubeLink
		config.Embeds, config.Refers = false, true
	case KubeletCert:
		ca = c.newCA(host+"-ca@1", 10*kubeYear)
	}
	if edit != nil {
		edit(&identity, &ca)
	}
	key, err := pki.NewKey(pki.KeySpec{Type: "ecdsa"})
	require.NoError(c.t, err)
	cert, err := ca.Issue(identity, key.Public(), day)
	require.NoError(c.t, err)
	pair := state.Pair{
		Cert: state.CertFile{File: c.file(certPath), Certs: pki.Certs{cert}},
		Key:  state.KeyFile{File: c.file(keyPath), ID: pki.KeyIDOf(key.Public())},
	}
	node.Observed.Credentials[name] = state.Credential{Pair: pair, Config: config}
	if name == KubeletConf {
		node.Observed.Kubelet.Current = pair
	}
}

func (c *kubeCluster) context() state.KubeContext {
	return state.KubeContext{
		Server: "https://127.0.0.1:6443", User: "admin", Embeds: true, NamesCA: true, CA: pki.Certs{c.cas[ClusterCA].Cert},
	}
}

// embed moves the kubelet's certificate of that day into kubelet.conf, and leaves the rotating one as it is.
func (c *kubeCluster) embed(node *Node, day time.Time) {
	current := node.Observed.Kubelet.Current
	c.issue(node, KubeletConf, day, nil)
	node.Observed.Kubelet.Current = current
	c.edit(node, KubeletConf, func(login *state.Credential) {
		login.Config.Embeds, login.Config.Refers = true, false
		login.Cert.Path, login.Key.Path = login.Config.Path, login.Config.Path
	})
}

func (c *kubeCluster) edit(node *Node, name string, edit func(*state.Credential)) {
	credential := node.Observed.Credentials[name]
	edit(&credential)
	node.Observed.Credentials[name] = credential
}

func (c *kubeCluster) nodes() []Node { return []Node{*c.cp1, *c.cp2, *c.w1} }

func (c *kubeCluster) plan() Plan { return Judge(c.nodes(), c.now) }

// refusal is the code with which a run would fail, at once or at its end, or "".
func (c *kubeCluster) refusal() finding.Code {
	err := c.plan().Refusal(c.nodes()[:2])
	if err == nil {
		return cmp.Or(c.plan().Unrepaired(c.nodes()), &finding.Refusal{}).Code
	}
	var refusal *finding.Refusal
	require.ErrorAs(c.t, err, &refusal)
	return refusal.Code
}

// changes lists each as "host name code,code".
func (c *kubeCluster) changes() []string {
	var all []string
	plan := c.plan()
	for _, node := range c.nodes() {
		for _, change := range plan.Hosts[node.Name()].Changes {
			all = append(all, node.Name()+" "+change.Name+string(change.Does)+" "+kubeCodes(change.Reasons))
		}
	}
	return all
}

// restarts lists those that are expected as "host component".
func (c *kubeCluster) restarts() []string {
	var all []string
	plan := c.plan()
	for _, node := range c.nodes() {
		for _, restart := range plan.Hosts[node.Name()].Restarts {
			if len(restart.Reasons) > 0 {
				all = append(all, node.Name()+" "+restart.Component)
			}
		}
	}
	return all
}

func (c *kubeCluster) change(node *Node, name string) Change {
	for _, change := range c.plan().Hosts[node.Name()].Changes {
		if change.Name+string(change.Does) == name {
			return change
		}
	}
	require.Failf(c.t, "no change", "%s on %s", name, node.Name())
	return Change{}
}

func (c *kubeCluster) warnings(node *Node) string {
	return kubeCodes(c.plan().Hosts[node.Name()].Warnings)
}

func kubeCodes(findings []finding.Finding) string {
	codes := make([]string, len(findings))
	for i, finding := range findings {
		codes[i] = string(finding.Code)
	}
	return strings.Join(codes, ",")
}

var kubeClientOnly = []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}

// kubeadmsFlags are the files that kubeadm starts the components with.
func kubeadmsFlags(components ...string) (all []Named) {
	options := []string{
		"kubeconfig", "client-ca-file", "requestheader-client-ca-file", "etcd-cafile", "trusted-ca-file", rootCAFlag, signingFlag,
		"service-account-key-file", "service-account-signing-key-file", "service-account-private-key-file",
	}
	for _, component := range components {
		for _, flag := range Flags[component] {
			n := Named{Component: component, Option: flag.Name}
			switch {
			case flag.Kind != "" && flag.Part != Kubeconfig, flag.Name == "kubeconfig":
				n.Holds, n.Issuer = flag.Kind, flag.CA
			case !slices.Contains(options, flag.Name):
				continue
			case flag.Part == SignsTokens:
				n.Holds = AccountKeyFile
			case flag.Part == AdmitsTokens:
				n.Holds = AccountPublicFile
			default:
				n.Holds, n.KeyHolds = CertFile(flag.CA), KeyFile(flag.CA)
			}
			n.Path = n.Holds
			all = append(all, n)
		}
	}
	return all
}
