package etcdround_test

import (
	"crypto/x509"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"clustercerts/internal/etcdtest"
	mt "clustercerts/internal/moduletest"
)

func (f *fleet) requireCA(ca mt.Pair) {
	for _, host := range f.hosts() {
		require.Equal(f.t, string(ca.PEM()), string(f.read(host, "ca.pem")), host)
		if slices.Contains(f.groups["etcd"], host) {
			mt.Load(f.t, f.dir(host), "ca")
		}
	}
}

func TestACAIsNeverReplacedAsASideEffect(t *testing.T) {
	for name, test := range map[string]struct {
		script, first string
		touched       []string
	}{
		"the first member lost the key":       {"rm e1/ssl/ca-key.pem", "", []string{"e1"}},
		"its key is another":                  {"cp e1/ssl/admin-e1-key.pem e1/ssl/ca-key.pem", "", []string{"e1"}},
		"its ca.pem is empty":                 {": >e1/ssl/ca.pem", "", []string{"e1"}},
		"it is wiped":                         {"rm -r e1", "", []string{"e1"}},
		"only the last member is left":        {"rm -r e1 e2", "", []string{"e1", "e2"}},
		"the CA and its key are on two hosts": {"rm e1/ssl/ca.pem e[23]/ssl/ca-key.pem", "", []string{"e1", "e2", "e3"}},
		"a new host is listed first":          {"true", "e0", []string{"e0", "e1", "e2", "e3"}},
		"a worker has another CA":             {"cp w1/ssl/node-w1.pem w1/ssl/ca.pem", "", []string{"w1"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := usual(t)
			ca := mt.Load(t, f.dir("e1"), "ca")
			f.sh(test.script)
			f.groups["etcd"] = append(strings.Fields(test.first), f.groups["etcd"]...)
			_, touched := f.converge()
			assert.Equal(t, test.touched, touched)
			f.requireCA(ca)
		})
	}
}

func TestNoCAIsCreatedUnlessTheClusterIsTrulyNew(t *testing.T) {
	for name, sign := range map[string]func(*fleet){
		"a member is unreachable": func(f *fleet) { f.down = []string{"e2"} },
		"a member has data":       func(f *fleet) { f.write("e2/data/member/wal/0.wal") },
		"a member has a leaf":     func(f *fleet) { f.write("e2/ssl/member-e2.pem", mt.NewCA().Leaf("member-e2").PEM()) },
		"a ca.pem is damaged":     func(f *fleet) { f.write("e2/ssl/ca.pem", []byte("junk")) },
		"etcd is running": func(f *fleet) {
			m := etcdtest.Start(f.t.(*testing.T), etcdtest.Options{Members: 1}).Members[0]
			f.write("e2/etcd.env", []byte("ETCD_LISTEN_CLIENT_URLS="+m.ClientURL))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t, groups{"etcd": {"e1", "e2"}})
			sign(f)
			assert.Contains(t, f.refuses(t, "ca_not_found"), "e2")
		})
	}
}

func TestTwoFirstRunsAtOnceEndWithOneCA(t *testing.T) {
	for range 5 {
		f := newFleet(t, groups{"etcd": {"e1", "e2"}})
		var runs sync.WaitGroup
		for range 2 {
			runs.Go(func() { f.play(mt.Run, nil) })
		}
		runs.Wait()
		ca := mt.Load(t, f.dir("e1"), "ca")
		f.converge()
		f.requireCA(ca)
		assert.Equal(t, map[string]string{"e1": "admin-e1 ca member-e1", "e2": "admin-e2 ca member-e2"}, f.layout())
	}
}

func TestWithTheCAKeyNowhereValidLeavesPassAndIssuingIsRefused(t *testing.T) {
	f := usual(t)
	f.sh("rm */ssl/ca-key.pem")
	result, touched := f.converge()
	assert.Empty(t, touched)
	assert.Contains(t, result.Warned(), "ca_key_lost")
	f.sh("rm w1/ssl/node-w1.pem")
	assert.Regexp(t, "(?s)node-w1.pem.*rotate_etcd_ca.yml", f.refuses(t, "ca_key_lost"))
}

func TestMembersThatDisagreeOnTheCAAreRefusedWithFingerprints(t *testing.T) {
	f := usual(t)
	mt.NewCA().Save(t, f.dir("e1"), "ca")
	message := f.refuses(t, "ca_disagreed")
	for _, host := range f.groups["etcd"] {
		assert.Regexp(t, host+": .*\n +holds "+f.sh("openssl x509 -noout -fingerprint -sha256 -in "+host+"/ssl/ca.pem | cut -d= -f2"), message)
	}
}

func TestAnOperatorsExtraCAIsWarnedAboutAndNeitherCopiedNorRemoved(t *testing.T) {
	f := usual(t)
	f.write("e1/ssl/ca.pem", mt.NewCA().PEM(), f.read("e1", "ca.pem"))
	f.sh("rm -r w1")
	result, touched := f.converge()
	assert.Equal(t, []string{"w1"}, touched)
	assert.Contains(t, result.Warned(), "ca_extra")
	assert.Equal(t, f.read("e2", "ca.pem"), f.read("w1", "ca.pem"))
}

func TestNoPrivateKeyIsInAnyReply(t *testing.T) {
	f := newFleet(t, groups{"etcd": {"e1", "e2"}, "kube_node": {"w1"}})
	first, _ := f.converge()
	second := f.untouchedBy(nil)
	mt.RequireNoKey(t, first.transcript+second.transcript, mt.Load(t, f.dir("e2"), "ca"), mt.Load(t, f.dir("e2"), "member-e2"),
		mt.Load(t, f.dir("w1"), "node-w1"))
	assert.Empty(t, f.sh("find e1 e2 -name '*w1*'; find w1 -name 'ca-key*'"))
}

func TestOwnCA(t *testing.T) {
	root := mt.NewCA()
	own, sibling := root.Intermediate("own"), root.Intermediate("sibling")
	dir := t.TempDir()
	own.Save(t, dir, "own")
	encrypt := func(command string) string {
		return mt.Shell(t, dir, "openssl "+command+" -in own-key.pem -passout 'pass: open sesame'")
	}
	modern, legacy := encrypt("pkcs8 -topk8 -v2 aes256"), encrypt("ec -aes128")
	args := func(key, passphrase string, chain ...mt.Pair) mt.Args {
		var text string
		for _, ca := range chain {
			text += string(ca.PEM())
		}
		return mt.Args{"ca_cert": text, "ca_key": key, "ca_passphrase": passphrase}
	}
	plain := func(signer mt.Pair, chain ...mt.Pair) mt.Args { return args(string(signer.KeyPEM()), "", chain...) }

	for name, test := range map[string]struct {
		signer mt.Pair
		args   mt.Args
	}{
		"a root":                  {root, plain(root, root)},
		"an intermediate alone":   {own, plain(own, own)},
		"the root first":          {own, plain(own, root, sibling, own)},
		"the root last":           {own, plain(own, own, root)},
		"an encrypted PKCS#8 key": {own, args(modern, " open sesame\n", own)},
		"a legacy encrypted key":  {own, args(legacy, " open sesame", own)},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, groups{"etcd": {"e1", "e2"}, "kube_node": {"w1"}})
			f.plan = test.args
			result, _ := f.converge()
			f.requireCA(test.signer)
			f.judge("w1", "node")
			mt.RequireNoKey(t, result.transcript, test.signer)
			assert.NotContains(t, result.transcript, "sesame")
		})
	}

	expired, leaf := mt.NewCA(mt.Valid(-2*mt.Day, -mt.Day)), root.Leaf("leaf")
	serverOnly := mt.NewCA(func(c *x509.Certificate) { c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth} })
	for _, test := range []struct {
		message string
		args    mt.Args
	}{
		{"passphrase is wrong", args(modern, "sesame", own)},
		{"passphrase is wrong", args(legacy, "sesame", own)},
		{"no passphrase", args(modern, "", own)},
		{"fits none", plain(own, root, sibling)},
		{"not allowed to sign", plain(leaf, leaf, root)},
		{"valid only from", plain(expired, expired)},
		{"both serverAuth and clientAuth", plain(serverOnly, serverOnly)},
		{"not a path", mt.Args{"ca_cert": "files/ca.pem", "ca_key": "files/ca-key.pem"}},
	} {
		t.Run(test.message, func(t *testing.T) {
			f := newFleet(t, groups{"etcd": {"e1"}})
			f.plan = test.args
			message := f.refuses(t, "bad_inventory")
			assert.Contains(t, message, test.message)
			assert.NotContains(t, message, "sesame")
		})
	}

	t.Run("never replaces a CA in use", func(t *testing.T) {
		f := usual(t)
		f.plan = plain(own, own)
		assert.Contains(t, f.refuses(t, "ca_differs"), "rotate_etcd_ca.yml")
	})
	t.Run("brings a lost key back", func(t *testing.T) {
		f := usual(t)
		ca := mt.Load(t, f.dir("e1"), "ca")
		f.sh("rm */ssl/ca-key.pem")
		f.plan = plain(ca, ca)
		f.converge()
		f.requireCA(ca)
	})
}
