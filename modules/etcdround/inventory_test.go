package etcdround_test

import (
	"crypto/x509"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	mt "clustercerts/internal/moduletest"
)

// layout abbreviates each host's files: a pair is named once, by its stem.
func (f *fleet) layout() map[string]string {
	layout := map[string]string{}
	for _, host := range f.hosts() {
		text := strings.Join(mt.Files(f.t, f.dir(host)), " ")
		for _, name := range mt.Files(f.t, f.dir(host)) {
			if stem, isKey := strings.CutSuffix(name, "-key.pem"); isKey {
				mt.Usable(f.t, f.dir(host), stem)
				text = strings.Replace(text, name+" "+stem+".pem", stem, 1)
			}
		}
		layout[host] = text
	}
	return layout
}

func TestEachHostGetsJustTheFilesThatItsConsumersExpect(t *testing.T) {
	dedicated := groups{"etcd": {"e"}, "kube_control_plane": {"cp"}, "kube_node": {"w"}, "calico_rr": {"rr"}, "bastion": {"b"}}
	none := map[string]string{"e": "admin-e ca member-e", "cp": "ca.pem node-cp", "w": "", "rr": "", "b": ""}
	all := map[string]string{"e": "admin-e ca member-e", "cp": "ca.pem node-cp", "w": "ca.pem node-w", "rr": "ca.pem node-rr", "b": ""}
	plugin := func(name string) mt.Args { return mt.Args{"kube_network_plugin": name, "calico_datastore": "kdd"} }
	for name, test := range map[string]struct {
		groups groups
		vars   mt.Args
		want   map[string]string
	}{
		"cilium on etcd": {dedicated, plugin("cilium"), all},
		"cilium on CRDs": {dedicated, plugin("cilium").With(onCRDs), none},
		"flannel":        {dedicated, plugin("flannel"), none},
		"a member that is a worker, where Kubespray's role reads the pair": {
			groups{"etcd": {"n"}, "kube_node": {"n"}}, plugin("flannel"), map[string]string{"n": "admin-n ca member-n node-n"},
		},
		"calico on etcd":      {dedicated, plugin("calico").With(mt.Args{"calico_datastore": "etcd"}), all},
		"calico":              {dedicated, plugin("calico"), none},
		"kube-router":         {dedicated, plugin("kube-router"), none},
		"cilium additionally": {dedicated, plugin("kube-ovn").With(mt.Args{"cilium_deploy_additionally": "yes"}), all},
		"old group names": {groups{
			"etcd": {"e"}, "kube-master": {"cp"}, "kube-node": {"w"}, "calico-rr": {"rr"}, "k8s-cluster": {"cp", "w"}, "bastion": {"b"},
		}, nil, all},
		"one node": {
			groups{"etcd": {"n"}, "kube_control_plane": {"n"}, "kube_node": {"n"}}, nil, map[string]string{"n": "admin-n ca member-n node-n"},
		},
		"stacked": {groups{"etcd": {"a", "b"}, "kube_control_plane": {"a", "b"}}, nil,
			map[string]string{"a": "admin-a ca member-a node-a node-b", "b": "admin-b ca member-b node-a node-b"}},
		"kubeadm's etcd": {
			groups{"etcd": {"n"}, "kube_control_plane": {"n"}}, mt.Args{"etcd_deployment_type": "kubeadm"}, map[string]string{"n": ""},
		},
		"no management": {groups{"etcd": {"n"}, "kube_control_plane": {"n"}}, mt.Args{"cert_management": "none"}, map[string]string{"n": ""}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t, test.groups)
			f.vars = test.vars
			f.converge()
			assert.Equal(t, test.want, f.layout())
		})
	}
}

func TestMembersNamesComeFromTheirAddresses(t *testing.T) {
	for name, test := range map[string]struct {
		vars mt.Args
		want []string
	}{
		"facts alone":           {mt.Args{"ansible_default_ipv4": mt.Args{"address": "192.0.2.9"}}, []string{"IP:192.0.2.9"}},
		"ip and access_ip":      {mt.Args{"ip": "192.0.2.1", "access_ip": " 198.51.100.1"}, []string{"IP:192.0.2.1", "IP:198.51.100.1"}},
		"a name as the address": {mt.Args{"ip": "0.0.0.0", "access_ip": "Node.Example"}, []string{"DNS:node.example"}},
		"IPv6 only": {
			mt.Args{"ipv4_stack": "false", "ipv6_stack": "true", "ip": "192.0.2.1", "ip6": "[2001:0DB8::1]"}, []string{"IP:2001:DB8:0:0:0:0:0:1"},
		},
		"dual stack": {
			mt.Args{"ipv6_stack": true, "ip": "192.0.2.1", "ip6": "2001:db8::1"}, []string{"IP:192.0.2.1", "IP:2001:DB8:0:0:0:0:0:1"},
		},
		"alternatives, as typed": {
			mt.Args{"etcd_cert_alt_names": "['lb', 'LB']", "etcd_cert_alt_ips": "192.0.2.7, ,"}, []string{"DNS:lb", "IP:192.0.2.7"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t, groups{"etcd": {"node11.demo"}})
			f.vars = test.vars
			f.converge()
			verdict := f.judge("node11.demo", "member")
			assert.Equal(t, "CN=etcd-member-node11", verdict.Subject)
			assert.ElementsMatch(t, append(test.want, "DNS:localhost", "DNS:node11.demo", "IP:127.0.0.1", "IP:0:0:0:0:0:0:0:1"), verdict.Names)
		})
	}
}

func TestAnInventoryThatCannotWorkIsRefused(t *testing.T) {
	f := newFleet(t, groups{"etcd": {"e1"}})
	f.vars["ip"] = "192.0.2.300"
	assert.Regexp(t, `e1: .*ip: "192.0.2.300"`, f.refuses(t, "bad_inventory"))
	assert.Contains(t, newFleet(t, groups{"etcd": {"a"}, "kube_node": {"a-key"}}).refuses(t, "bad_inventory"), "would share")
}

func TestHostNamesThatAreAlikeOrOdd(t *testing.T) {
	hosts := []string{"node1", "node11", "node1.a", "NODE1", "node_1", "192.0.2.1", strings.Repeat("n", 90)}
	f := newFleet(t, groups{"etcd": hosts, "kube_node": hosts})
	f.converge()
	for _, host := range hosts {
		assert.Equal(t, strings.ReplaceAll("admin-H ca member-H node-H", "H", host), f.layout()[host])
	}
}

func TestChangesToTheInventory(t *testing.T) {
	members := []string{"e1", "e2", "e3"}
	for name, test := range map[string]struct {
		change  func(*fleet)
		touched []string
		gained  string
	}{
		"a member is added": {func(f *fleet) {
			f.groups["etcd"], f.hostVars["e4"] = append(members, "e4"), mt.Args{"ip": "192.0.2.4"}
		}, append(members, "e4"), "IP:192.0.2.4"},
		"a member is removed":       {func(f *fleet) { f.groups["etcd"] = members[:2] }, nil, "IP:192.0.2.3"},
		"a worker becomes a member": {func(f *fleet) { f.groups["etcd"] = append(members, "w1") }, append(members, "w1"), "DNS:w1"},
		"a worker becomes control plane": {
			func(f *fleet) { f.groups["kube_control_plane"] = []string{"cp", "w1"} }, []string{"cp", "w1"}, "DNS:e1",
		},
		"ip":                  {func(f *fleet) { f.hostVars["e2"]["ip"] = "192.0.2.22" }, members, "IP:192.0.2.22"},
		"etcd_access_address": {func(f *fleet) { f.hostVars["e2"]["etcd_access_address"] = "e2.example" }, members, "DNS:e2.example"},
		"a new worker, under a limit, with a member down": {func(f *fleet) {
			f.groups["kube_node"], f.limit, f.down, f.vars["etcd_cert_alt_names"] = []string{"w1", "w2"}, []string{"w2"}, []string{"e1"}, "unapplied"
		}, []string{"w2"}, "DNS:e1"},
		"a prune with a member down keeps its address": {func(f *fleet) {
			f.down, f.hostVars["e3"], f.vars["etcd_certs_prune"] = []string{"e3"}, nil, true
		}, nil, "IP:192.0.2.3"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := usual(t)
			key, worker := f.read("e1", "member-e1-key.pem"), f.read("w1", "node-w1.pem")
			test.change(f)
			result, touched := f.converge()
			assert.Equal(t, test.touched, touched)
			assert.Contains(t, f.judge("e1", "member").Names, test.gained)
			assert.Equal(t, key, f.read("e1", "member-e1-key.pem"))
			assert.Equal(t, worker, f.read("w1", "node-w1.pem"))
			assert.Equal(t, f.down != nil, strings.Contains(result.Warned(), "host_absent"))
		})
	}
}

func TestAWorkersOldCertificateGivesItNoNames(t *testing.T) {
	f := usual(t)
	mt.Load(t, f.dir("e1"), "ca").Leaf("member-e1", func(c *x509.Certificate) { c.DNSNames = []string{"e1"} }).Save(t, f.dir("w1"), "node-w1")
	f.converge()
	verdict := f.judge("w1", "node")
	assert.Equal(t, "CN=etcd-node-w1", verdict.Subject)
	assert.Equal(t, []string{"IP:255.255.255.255"}, verdict.Names)
}

func TestAHostWhoseClockIsFarOffIsReported(t *testing.T) {
	f := usual(t)
	f.ahead = map[string]time.Duration{"e1": 10 * time.Minute, "w1": 3 * time.Hour}
	result, touched := f.converge()
	assert.Empty(t, touched)
	assert.Regexp(t, `^w1 \(3h0m0s\).*clock_skew\)$`, result.Warned())
}

func TestOtherControlPlanesFilesAlwaysLeadToAValidPair(t *testing.T) {
	const both = "for f in .pem -key.pem; do "
	for name, test := range map[string]struct {
		script  string
		changes bool
	}{
		"a relative link":         {both + "ln -sf node-a$f node-b$f; done", false},
		"a real copy":             {both + "rm node-b$f; cp ../../b/ssl/node-b$f .; done", false},
		"missing":                 {"rm node-b*", true},
		"a link to nothing":       {"ln -sf gone node-b.pem", true},
		"a copy without its key":  {"rm node-b*; cp ../../b/ssl/node-b.pem .", true},
		"half copy, half link":    {"rm node-b.pem; cp ../../b/ssl/node-b.pem .", true},
		"a link to a member pair": {both + "ln -sf member-a$f node-b$f; done", true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t, groups{"etcd": {"a"}, "kube_control_plane": {"a", "b"}})
			f.play(mt.Run, nil).OK(t)
			own := f.read("a", "node-a.pem")
			mt.Shell(t, f.dir("a"), test.script)
			result, _ := f.converge()
			assert.Equal(t, test.changes, result.Pending)
			assert.Equal(t, own, f.read("a", "node-a.pem"))
			assert.Contains(t, mt.Judge(t, f.dir("a"), "node-b").Subject, "etcd-node-")
		})
	}
}

func TestAHostsOwnPairMayBeALinkToAnothers(t *testing.T) {
	f := newFleet(t, groups{"etcd": {"a"}, "kube_control_plane": {"a", "b"}})
	f.play(mt.Run, nil).OK(t)
	mt.Shell(t, f.dir("a"), "rm member-a.pem; for f in .pem -key.pem; do mv node-a$f node-b$f; ln -s node-b$f node-a$f; done")
	f.vars["etcd_certs_prune"] = true
	f.converge()
	assert.Equal(t, "admin-a ca member-a node-a node-b", f.layout()["a"])
}

func TestPruneSparesWhatAManifestNames(t *testing.T) {
	f := usual(t)
	ca := mt.Load(t, f.dir("e1"), "ca")
	ca.Leaf("node-gone").Save(t, f.dir("cp"), "node-gone")
	ca.Leaf("node-first").Save(t, f.dir("cp"), "node-first")
	f.write("cp/kube-apiserver.yaml", []byte("- --etcd-certfile="+f.dir("cp")+"/node-first.pem\n"+
		"- --etcd-keyfile="+f.dir("cp")+"/node-first-key.pem\n"))
	_, touched := f.converge()
	require.Empty(t, touched)

	f.vars["etcd_certs_prune"] = true
	f.converge()
	assert.Equal(t, "ca.pem node-cp node-first", f.layout()["cp"])
	assert.Len(t, mt.Backups(t, f.dir("cp")+"/node-gone-key.pem"), 1)
}

func TestNetworkPluginsLinksFollowAndTheirModesStay(t *testing.T) {
	f := usual(t)
	f.linkPlugin("w1", "cilium", 0o644)
	f.linkPlugin("cp", "calico", 0o640)
	f.write("w1/calico/cert.crt", mt.NewCA().Leaf("its-own-etcd").PEM())
	foreign := mt.Tree(t, f.root+"/w1/calico")
	_, touched := f.converge()
	require.Empty(t, touched)

	f.vars["force_etcd_cert_refresh"] = true
	f.converge()
	f.requirePluginFollows("w1", "cilium")
	f.requirePluginFollows("cp", "calico")
	assert.Equal(t, "644 2\n640 2", f.sh("stat -c '%a %h' w1/cilium/key.pem cp/calico/key.pem"))
	assert.Equal(t, foreign, mt.Tree(t, f.root+"/w1/calico"))
}
