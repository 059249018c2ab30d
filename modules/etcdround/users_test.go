package etcdround_test

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"clustercerts/internal/etcdtest"
	mt "clustercerts/internal/moduletest"
)

func subject(name string, groups ...string) mt.Edit {
	return func(c *x509.Certificate) { c.Subject = pkix.Name{CommonName: name, Organization: groups} }
}

// manifest has the host's API server use a pair, and dial a URL.
func (l live) manifest(host, stem, url string) {
	dir := l.dir(host)
	l.write(host+"/kube-apiserver.yaml", fmt.Appendf(nil,
		"- --etcd-cafile=%s/ca.pem\n- --etcd-certfile=%[1]s/%s.pem\n- --etcd-keyfile=%[1]s/%[2]s-key.pem\n- --etcd-servers=%s\n", dir, stem, url))
}

func (l live) turnRBACOn(user string) {
	for _, command := range []string{
		"user add root --no-password", "user grant-role root root", "user add " + user + " --no-password", "user grant-role " + user + " root",
		"auth enable",
	} {
		_, err := l.etcd.Members[0].Etcdctl(strings.Fields(command)...)
		require.NoError(l.t, err)
	}
}

func TestThePairThatAnAPIServerUsesKeepsItsUser(t *testing.T) {
	for name, test := range map[string]struct {
		stem, user string
		prepare    func(l live, ca mt.Pair)
	}{
		"the first control plane's, copied by kubeadm": {
			"node-cp", "etcd-node-cp", func(l live, _ mt.Pair) { l.sh("cp cp/ssl/node-cp* cp2/ssl") },
		},
		"the same, written through a link": {"node-cp", "etcd-node-cp", func(l live, _ mt.Pair) {
			l.sh("cd cp2/ssl; for f in .pem -key.pem; do cp ../../cp/ssl/node-cp$f node-cp2$f; ln -s node-cp2$f node-cp$f; done")
		}},
		"from before the host was renamed": {"node-old", "apiserver", func(l live, ca mt.Pair) {
			ca.Leaf("x", due, subject("apiserver")).Save(l.t, l.dir("cp2"), "node-old")
		}},
		"with kubeadm's subject": {"node-cp2", "kube-apiserver-etcd-client", func(l live, ca mt.Pair) {
			ca.Leaf("x", due, subject("kube-apiserver-etcd-client", "system:masters")).Save(l.t, l.dir("cp2"), "node-cp2")
		}},
		"from the operator's second CA": {"apiserver", "apiserver", func(l live, ca mt.Pair) {
			second := mt.NewCA(subject("clients"))
			l.write("e1/ssl/ca.pem", ca.PEM(), second.PEM())
			second.Leaf("x", subject("apiserver")).Save(l.t, l.dir("cp2"), "apiserver")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			l := prepared(t, etcdtest.Options{Members: 1})
			ca := mt.Load(t, l.dir("e1"), "ca")
			l.groups["kube_control_plane"] = []string{"cp", "cp2"}
			l.write("cp2/ssl/ca.pem", ca.PEM())
			test.prepare(l, ca)
			l.manifest("cp2", test.stem, l.etcd.Members[0].ClientURL)
			l.etcd.Start()
			l.turnRBACOn(test.user)
			old := l.read("cp2", test.stem+".pem")
			require.NoError(t, l.writeAs("cp2", test.stem))

			l.settle()

			assert.NotEqual(t, old, l.read("cp2", test.stem+".pem"))
			assert.NotEqual(t, l.read("cp", "node-cp-key.pem"), l.read("cp2", test.stem+"-key.pem"))
			require.NoError(t, l.writeAs("cp2", test.stem))
			assert.False(t, l.settle().Pending)
		})
	}
}

func TestARenamedWorkersPluginKeepsItsUser(t *testing.T) {
	l := running(t, etcdtest.Options{Members: 1})
	ca := mt.Load(t, l.dir("e1"), "ca")
	l.write("w1/ssl/ca.pem", ca.PEM())
	ca.Leaf("x", subject("cilium")).Save(t, l.dir("w1"), "node-w1")
	l.linkPlugin("w1", "cilium", 0o640)
	l.groups["kube_node"], l.homes = []string{"new"}, map[string]string{"new": l.home("w1")}
	assert.Contains(t, l.play(mt.Run, mt.Check).Warned(), "its CN changes from cilium to etcd-node-new")

	l.turnRBACOn("cilium")
	assert.Contains(t, l.refusesAtOnce(t, "would_lose_client"), "node-new-key.pem")

	l.sh("cd w1; cp cilium/cert.crt ssl/node-new.pem; cp cilium/key.pem ssl/node-new-key.pem")
	l.vars["force_etcd_cert_refresh"] = true
	l.settle()
	assert.Contains(t, l.sh("openssl x509 -noout -subject -in w1/cilium/cert.crt"), "cilium")
}

func TestANameThatAnAPIServerDialsIsNeverDropped(t *testing.T) {
	f := live{fleet: usual(t)}
	f.vars["etcd_cert_alt_names"] = "dialled.example, unused.example"
	f.converge()
	f.manifest("cp", "node-cp", "https://192.0.2.1:2379,https://dialled.example:2379")
	f.vars = mt.Args{"force_etcd_cert_refresh": true}
	f.converge()
	assert.Contains(t, f.judge("e1", "member").Names, "DNS:dialled.example")
	assert.NotContains(t, f.judge("e1", "member").Names, "DNS:unused.example")

	f.plan = ownCA(mt.NewCA(func(c *x509.Certificate) { c.ExcludedDNSDomains = []string{"dialled.example"} })).With(rotate)
	assert.Contains(t, f.refuses(t, "forbidden_names"), "dialled.example")
}

func TestAWorkerThatMissedARecoveryIsNoStrangerAndKeepsItsUser(t *testing.T) {
	f := usual(t)
	mt.Load(t, f.dir("e1"), "ca").Leaf("x", subject("cilium")).Save(t, f.dir("w1"), "node-w1")
	f.sh("rm e?/ssl/ca.pem e?/ssl/ca-key.pem; cp -a w1 away")
	f.run(mt.Args{"goal": "recover"})
	f.sh("rm -r w1; mv away w1")

	_, touched := f.converge()

	assert.Equal(t, []string{"w1"}, touched)
	assert.Equal(t, "CN=cilium", f.judge("w1", "node").Subject)
}

func TestARecoveryThatCannotStartAMemberSaysSo(t *testing.T) {
	f := usual(t)
	f.write("e2/data/member/wal/0.wal")
	f.plan = mt.Args{"goal": "recover"}
	assert.Regexp(t, "(?s)etcd on e2 is stopped.*etcd_certs_env_dir", f.refuses(t, "not_running"))

	f.write("e2/etcd.env", []byte("ETCD_CONFIG_FILE="+f.home("e2")+"/etcd.yml"))
	f.write("e2/etcd.yml", fmt.Appendf(nil, `
data-dir: %[1]s/data
listen-client-urls: https://127.0.0.1:1
client-transport-security: {cert-file: %[2]s/member-e2.pem, key-file: %[2]s/member-e2-key.pem, trusted-ca-file: %[2]s/ca.pem}
`, f.home("e2"), f.dir("e2")))
	assert.Contains(t, f.play(mt.Run, mt.Check).OK(t).Raw, `"revivals":[{"host":"e2"`)
}

func TestOneMemberGoesFirstWhateverItsPairIsCalled(t *testing.T) {
	l := prepared(t, etcdtest.Options{})
	for _, m := range l.etcd.Members {
		mt.Load(t, m.CertDir, "ca").Leaf("peer", due).Save(t, m.CertDir, "peer")
		m.SetEnv(map[string]string{"ETCD_PEER_CERT_FILE": m.File("peer.pem"), "ETCD_PEER_KEY_FILE": m.File("peer-key.pem")})
	}
	l.etcd.Start()
	assert.Equal(t, "e1", l.settle().First)
}
