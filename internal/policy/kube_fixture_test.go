package policy_test

import (
	"cmp"
	"crypto/x509"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"clustercerts/internal/inventory"
	"clustercerts/internal/pki"
	"clustercerts/internal/policy"
)

const (
	kubeDay  = inventory.Day
	kubeYear = 365 * kubeDay
	kubeLink = "/var/lib/kubelet/pki/" + policy.KubeletCurrentLink
)

// kubeCluster is two control planes and a worker as Kubespray left them on the day it began. It is judged at now.
type kubeCluster struct {
	t            *testing.T
	began, now   time.Time
	cas          map[policy.KubeCA]pki.CA
	cp1, cp2, w1 *policy.KubeNode
}

func newKubeCluster(t *testing.T, age time.Duration) *kubeCluster {
	began := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	c := &kubeCluster{t: t, began: began, now: began.Add(age), cas: map[policy.KubeCA]pki.CA{}}
	for _, name := range policy.KubeCAs {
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

func (c *kubeCluster) node(name, ip, group string) *policy.KubeNode {
	host := &policy.KubeHost{
		Now: c.now, Kubelet: policy.KubeletState{NodeName: name, Rotates: true},
		Authorities: map[policy.KubeCA]policy.Pair{}, Credentials: map[string]policy.KubeCredential{}, Components: map[string]policy.KubeProcess{},
	}
	node := &policy.KubeNode{Observed: host, Variables: inventory.Kube{
		Host: inventory.Host{Name: inventory.HostName(name), Groups: []string{group}}, Addresses: inventory.Addresses{IP: ip},
		Validity: inventory.Duration(kubeYear), Port: 6443, DNSDomain: "cluster.local", ServiceAddresses: "10.233.0.0/18",
	}}
	controlPlane := node.Variables.IsControlPlane()
	for caName, ca := range c.cas {
		pair := policy.Pair{Cert: policy.CertFile{File: c.file(string(caName) + ".crt"), Certs: pki.Certs{ca.Cert}}}
		if controlPlane {
			pair.Key.ID = pki.KeyIDOf(ca.Cert.PublicKey)
		}
		host.Authorities[caName] = pair
	}
	for _, kind := range policy.KubeKinds {
		if controlPlane || kind.Component == policy.Kubelet {
			c.issue(node, kind.Name, c.began, nil)
			host.Components[cmp.Or(kind.Component, policy.Kubelet)] = policy.KubeProcess{PID: 1, Started: c.began.Add(time.Minute)}
		}
	}
	return node
}

func (c *kubeCluster) file(path string) policy.File {
	return policy.File{Path: path, Exists: true, Mode: 0o600, Modified: c.began}
}

// issue gives the node a credential as kubeadm or the kubelet would on that day. edit may change what it says, and who signs.
func (c *kubeCluster) issue(node *policy.KubeNode, name string, day time.Time, edit func(*pki.Identity, *pki.CA)) {
	kind, host := policy.KubeKindNamed(name), node.Name()
	ca := c.cas[kind.CA]
	identity := pki.Identity{CommonName: cmp.Or(kind.CommonName, host), Organization: kind.Organization, Usages: kind.Usages, Validity: kubeYear}
	certPath, keyPath := name+".crt", name+".key"
	var config *policy.Kubeconfig
	if strings.HasSuffix(name, ".conf") {
		certPath, keyPath = name, name
		config = &policy.Kubeconfig{File: c.file(name), KubeContext: c.context()}
	}
	switch name {
	case policy.APIServerCert:
		identity.Names, _ = node.Variables.APIServerNames()
		identity.Names = identity.Names.With(pki.Names{"192.0.2.1", "192.0.2.2"})
	case policy.EtcdServerCert, policy.EtcdPeerCert:
		identity.Names = pki.Names{host, "localhost", "127.0.0.1", node.Variables.IP}
	case policy.KubeletConf:
		identity.CommonName, certPath, keyPath = "system:node:"+host, kubeLink, kubeLink
		config.Embeds, config.Refers = false, true
	case policy.KubeletCert:
		ca = c.newCA(host+"-ca@1", 10*kubeYear)
	}
	if edit != nil {
		edit(&identity, &ca)
	}
	key, err := pki.NewKey(pki.KeySpec{Type: "ecdsa"})
	require.NoError(c.t, err)
	cert, err := ca.Issue(identity, key.Public(), day)
	require.NoError(c.t, err)
	pair := policy.Pair{
		Cert: policy.CertFile{File: c.file(certPath), Certs: pki.Certs{cert}},
		Key:  policy.KeyFile{File: c.file(keyPath), ID: pki.KeyIDOf(key.Public())},
	}
	node.Observed.Credentials[name] = policy.KubeCredential{Pair: pair, Config: config}
	if name == policy.KubeletConf {
		node.Observed.Kubelet.Current = pair
	}
}

func (c *kubeCluster) context() policy.KubeContext {
	return policy.KubeContext{
		Server: "https://127.0.0.1:6443", User: "admin", Embeds: true, NamesCA: true, CA: pki.Certs{c.cas[policy.ClusterCA].Cert},
	}
}

// embed moves the kubelet's certificate of that day into kubelet.conf, and leaves the rotating one as it is.
func (c *kubeCluster) embed(node *policy.KubeNode, day time.Time) {
	current := node.Observed.Kubelet.Current
	c.issue(node, policy.KubeletConf, day, nil)
	node.Observed.Kubelet.Current = current
	c.edit(node, policy.KubeletConf, func(login *policy.KubeCredential) {
		login.Config.Embeds, login.Config.Refers = true, false
		login.Cert.Path, login.Key.Path = login.Config.Path, login.Config.Path
	})
}

func (c *kubeCluster) edit(node *policy.KubeNode, name string, edit func(*policy.KubeCredential)) {
	credential := node.Observed.Credentials[name]
	edit(&credential)
	node.Observed.Credentials[name] = credential
}

func (c *kubeCluster) nodes() []policy.KubeNode { return []policy.KubeNode{*c.cp1, *c.cp2, *c.w1} }

func (c *kubeCluster) plan() policy.KubePlan { return policy.PlanKube(c.nodes(), c.now) }

// refusal is the code with which a run would fail, at once or at its end, or "".
func (c *kubeCluster) refusal() policy.Code {
	err := c.plan().Refusal(c.nodes()[:2])
	if err == nil {
		return cmp.Or(c.plan().Undone(c.nodes()), &policy.Refusal{}).Code
	}
	var refusal *policy.Refusal
	require.ErrorAs(c.t, err, &refusal)
	return refusal.Code
}

// changes lists each as "host name code,code".
func (c *kubeCluster) changes() []string {
	var all []string
	plan := c.plan()
	for _, node := range c.nodes() {
		for _, change := range plan.Hosts[node.Name()].Changes {
			all = append(all, node.Name()+" "+change.Name+" "+kubeCodes(change.Reasons))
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

func (c *kubeCluster) change(node *policy.KubeNode, name string) policy.KubeChange {
	for _, change := range c.plan().Hosts[node.Name()].Changes {
		if change.Name == name {
			return change
		}
	}
	require.Failf(c.t, "no change", "%s on %s", name, node.Name())
	return policy.KubeChange{}
}

func (c *kubeCluster) warnings(node *policy.KubeNode) string {
	return kubeCodes(c.plan().Hosts[node.Name()].Warnings)
}

func kubeCodes(findings []policy.Finding) string {
	codes := make([]string, len(findings))
	for i, finding := range findings {
		codes[i] = string(finding.Code)
	}
	return strings.Join(codes, ",")
}

var kubeClientOnly = []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}
