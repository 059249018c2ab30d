package etcdround_test

import (
	"crypto/x509"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"clustercerts/internal/files/certstore"
	mt "clustercerts/internal/moduletest"
)

// twoControlPlanes is converged, and both API servers name the first one's files, as kubeadm makes them.
func twoControlPlanes(t *testing.T, first, second string, members ...string) *fleet {
	f := newFleet(t, groups{"etcd": members, "kube_control_plane": {first, second}})
	f.play(mt.Run, nil).OK(t)
	for _, host := range []string{first, second} {
		stem := f.dir(host) + "/node-" + first
		f.write(host+"/kube-apiserver.yaml", fmt.Appendf(nil, "- --etcd-certfile=%s.pem\n- --etcd-keyfile=%s-key.pem\n", stem, stem))
	}
	return f
}

// join does what kubeadm does: it writes in place, and so through a link.
func (f *fleet) join(first, second string) {
	f.sh(fmt.Sprintf("for f in .pem -key.pem; do cat %[1]s/ssl/node-%[1]s$f >%[2]s/ssl/node-%[1]s$f; done", first, second))
}

func (f *fleet) requireOwnKey(first, second string) {
	require.Equal(f.t, f.read(second, "node-"+second+"-key.pem"), f.read(second, "node-"+first+"-key.pem"))
	mt.Usable(f.t, f.dir(second), "node-"+first)
	line := "$(sed -n 2p " + first + "/ssl/node-" + first + "-key.pem)"
	require.Empty(f.t, f.sh(`grep -rlF -- "`+line+`" `+second+" || true"), "the first one's key is still there")
}

func TestAPairThatKubeadmOverwroteGetsANewKey(t *testing.T) {
	for name, test := range map[string]struct {
		first, second, member, subject string
		then                           func(*fleet)
	}{
		"on a client":                      {"a", "b", "a", "CN=etcd-node-b", func(*fleet) {}},
		"on a member":                      {"a", "b", "b", "CN=etcd-node-b", func(*fleet) {}},
		"with the first outside the limit": {"a", "b", "e", "CN=etcd-node-b", func(f *fleet) { f.limit = []string{"b"} }},
		"with the inventory in another order": {
			"a", "b", "e", "CN=etcd-node-b", func(f *fleet) { f.groups["kube_control_plane"] = []string{"b", "a"} },
		},
		"after the first has left": {
			"a", "b", "e", "CN=etcd-node-b", func(f *fleet) { f.groups["kube_control_plane"] = []string{"b"} },
		},
		"after a renewal gave it its own subject": {"a", "b", "e", "CN=etcd-node-b", func(f *fleet) {
			f.sh("cd b/ssl; openssl req -new -key node-b-key.pem -subj /CN=etcd-node-b |" +
				"openssl x509 -req -CA ca.pem -CAkey ../../e/ssl/ca-key.pem -days 300 -out node-b.pem 2>/dev/null")
		}},
		"with names that share their first label": {"cp.one", "cp.two", "e", "CN=etcd-node-cp", func(*fleet) {}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := twoControlPlanes(t, test.first, test.second, test.member)
			f.linkPlugin(test.second, "calico", 0o640)
			f.join(test.first, test.second)
			test.then(f)
			result, touched := f.converge()
			assert.Equal(t, []string{test.second}, touched)
			assert.Contains(t, result.reasons[test.second], "node-"+test.second+".pem shared_key")
			assert.Contains(t, f.judge(test.second, "node").Subject, test.subject)
			f.requireOwnKey(test.first, test.second)
			f.requirePluginFollows(test.second, "calico")
		})
	}
}

func TestWhatKubeadmWroteBesideTheOwnPairBecomesALinkAgain(t *testing.T) {
	for _, member := range []string{"a", "b"} {
		t.Run("with etcd on "+member, func(t *testing.T) {
			t.Parallel()
			f := twoControlPlanes(t, "a", "b", member)
			own := f.read("b", "node-b.pem")
			f.sh("rm b/ssl/node-a*")
			f.join("a", "b")
			result, _ := f.converge()
			assert.Equal(t, map[string][]string{"b": {"node-a.pem shared_key", "node-a-key.pem shared_key"}}, result.reasons)
			assert.Equal(t, own, f.read("b", "node-b.pem"))
			f.requireOwnKey("a", "b")
		})
	}
}

func TestKubespraysCopiesOnAMemberStayUntilItsOwnPairIsReplaced(t *testing.T) {
	f := twoControlPlanes(t, "a", "b", "b")
	ca := mt.Load(t, f.dir("b"), "ca")
	f.sh("rm b/ssl/node-*")
	first := ca.Leaf("node-a")
	first.Save(t, f.dir("a"), "node-a")
	first.Save(t, f.dir("b"), "node-a")
	ca.Leaf("node-b").Save(t, f.dir("b"), "node-b")
	_, touched := f.converge()
	require.Empty(t, touched)

	f.sh("rm b/ssl/node-b.pem")
	f.converge()
	f.requireOwnKey("a", "b")
}

func TestAPairWithTheOperatorsSubjectMayBeShared(t *testing.T) {
	f := twoControlPlanes(t, "a", "b", "a")
	shared := mt.Load(t, f.dir("a"), "ca").Leaf("any", func(c *x509.Certificate) { c.Subject.CommonName = "apiserver" })
	shared.Save(t, f.dir("a"), "node-a")
	shared.Save(t, f.dir("b"), "node-b")
	_, touched := f.converge()
	assert.Empty(t, touched)
}

func TestARepairKilledBetweenItsRenamesKeepsNoCopyOfTheKey(t *testing.T) {
	f := twoControlPlanes(t, "a", "b", "a")
	own := mt.Load(t, f.dir("b"), "node-b")
	f.join("a", "b")
	f.write("b/ssl/node-b.pem", own.PEM())
	mt.Write(t, certstore.Staged(f.dir("b")+"/node-b-key.pem"), own.KeyPEM())
	f.converge()
	f.requireOwnKey("a", "b")
}
