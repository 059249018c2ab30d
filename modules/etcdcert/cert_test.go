package etcdcert_test

import (
	"bytes"
	"crypto/x509"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"clustercerts/internal/etcdtest"
	mt "clustercerts/internal/moduletest"
	"clustercerts/modules/etcdcert"
)

func TestMain(m *testing.M) { mt.Main(m) }

// host is a certificate directory, with nothing else in its parent.
type host struct {
	t    *testing.T
	name string
	dir  string
	ca   mt.Pair
}

func bare(t *testing.T, name string) host {
	return host{t: t, name: name, dir: filepath.Join(t.TempDir(), "ssl")}
}

// member is e1 with the CA and its key.
func member(t *testing.T, edits ...mt.Edit) host {
	h := bare(t, "e1")
	h.ca = mt.NewCA(edits...)
	h.ca.Save(t, h.dir, "ca")
	return h
}

func (h host) args(more ...mt.Args) mt.Args {
	return mt.Args{
		"host": h.name, "cert_dir": h.dir, "env_file": h.file("../etcd.env"), "key_type": "ecdsa", "owner": os.Getuid(), "group": os.Getgid(),
	}.With(more...)
}

func (h host) run(more ...mt.Args) mt.Reply { return mt.Run(etcdcert.Module, h.args(more...)) }
func (h host) file(name string) string      { return filepath.Join(h.dir, name) }
func (h host) read(name string) []byte      { return mt.Read(h.t, h.file(name)) }
func (h host) sh(script string) string      { return mt.Shell(h.t, h.dir, script) }
func (h host) tree() map[string]string      { return mt.Tree(h.t, filepath.Dir(h.dir)) }
func (h host) judge(stem string) mt.Verdict { return mt.Judge(h.t, h.dir, stem) }

func (h host) untouchedBy(more ...mt.Args) mt.Reply {
	h.t.Helper()
	before := h.tree()
	reply := h.run(more...)
	require.Equal(h.t, before, h.tree(), reply.Raw)
	return reply
}

func (h host) isConverged(more ...mt.Args) mt.Reply {
	h.t.Helper()
	reply := h.untouchedBy(more...).OK(h.t)
	require.False(h.t, reply.Changed, reply.Raw)
	return reply
}

// converge also checks that check mode predicted the run, and that a second run changes nothing.
func (h host) converge(more ...mt.Args) mt.Reply {
	h.t.Helper()
	predicted := h.untouchedBy(mt.Check.With(more...)).OK(h.t)
	reply := h.run(more...).OK(h.t)
	require.Equal(h.t, predicted.Reasons, reply.Reasons)
	require.Equal(h.t, predicted.Changed, reply.Changed)
	h.isConverged(append(more, mt.Args{"force": false})...)
	return reply
}

func needRoot(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("NOT RUN: only root can give a file away")
	}
}

func TestASecondRunChangesNothing(t *testing.T) {
	for keyType, algorithm := range map[string]string{"rsa": "(2048 bit", "ecdsa": "prime256v1"} {
		t.Run(keyType, func(t *testing.T) {
			h := member(t)
			reply := h.converge(mt.Args{"key_type": keyType, "kinds": "member,admin,node", "names": []string{"e2", "192.0.2.1"}})
			assert.Equal(t, mt.Verdict{
				Serial: reply.Certificates["member"].SerialAfter, Subject: "CN=etcd-member-e1",
				Usages: "TLS Web Client Authentication, TLS Web Server Authentication",
				Names:  []string{"DNS:localhost", "DNS:e2", "IP:127.0.0.1", "IP:192.0.2.1", "IP:0:0:0:0:0:0:0:1"},
			}, h.judge("member-e1"))
			for _, kind := range []string{"admin", "node"} {
				assert.Equal(t, mt.Verdict{
					Serial: reply.Certificates[kind].SerialAfter, Subject: "CN=etcd-" + kind + "-e1",
					Usages: "TLS Web Client Authentication", Names: []string{"IP:255.255.255.255"},
				}, h.judge(kind+"-e1"))
			}
			assert.Contains(t, h.sh("openssl pkey -in node-e1-key.pem -noout -text"), algorithm)
			assert.Len(t, mt.Files(t, h.dir), 8)
		})
	}
}

func TestFilesMadeByKubesprayAreAdopted(t *testing.T) {
	stock := t.TempDir()
	etcdtest.StockCerts(t, stock, "DNS:localhost,DNS:e1,DNS:e1,DNS:lb.example,IP:127.0.0.1,IP:127.0.0.1", "member-e1", "admin-e1")
	const each = "for f in *.pem; do %s; done"
	for name, script := range map[string]string{
		"as they are":              "true",
		"mode 0700":                "chmod 700 *",
		"root's modes":             "chmod 644 *; chmod 600 *-key.pem",
		"PKCS#1 keys":              "for f in *-key.pem; do openssl rsa -traditional -in $f -out $f; done",
		"Windows line ends":        `sed -i 's/$/\r/' *`,
		"trailing blanks":          `sed -i 's/$/ /' *`,
		"no last line break":       fmt.Sprintf(each, "truncate -s -1 $f"),
		"a comment in front":       `sed -i '1i # made in 2019' *`,
		"openssl's text in front":  "openssl x509 -text -in member-e1.pem -out member-e1.pem",
		"the chain after the leaf": "cat ca.pem >>member-e1.pem",
		"the key after the leaf":   "cat member-e1-key.pem >>member-e1.pem",
		"a SHA-1 CA":               "openssl x509 -in ca.pem -signkey ca-key.pem -sha1 -days 36500 -out ca.pem",
		"a negative serial":        "openssl x509 -in ca.pem -signkey ca-key.pem -set_serial -5 -days 36500 -out ca.pem",
		"a version 1 CA": `printf '[req]\ndistinguished_name=d\n[d]\n' >../conf
			openssl req -config ../conf -new -key ca-key.pem -subj /CN=etcd-ca | openssl x509 -req -signkey ca-key.pem -days 36500 -out ca.pem`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := bare(t, "e1")
			mt.Shell(t, stock, "umask 077; cp -r . "+h.dir)
			h.sh(script)
			reply := h.isConverged(mt.Args{"names": "e1"})
			assert.Equal(t, "serial="+reply.Certificates["member"].SerialAfter, h.sh("openssl x509 -noout -serial -in member-e1.pem"))

			key := h.read("member-e1-key.pem")
			h.converge(mt.Args{"names": "e2"})
			assert.Subset(t, h.judge("member-e1").Names, []string{"DNS:e2", "DNS:lb.example"})
			assert.Equal(t, key, h.read("member-e1-key.pem"))
		})
	}
}

func TestOnlyTheDamagedPairIsReissued(t *testing.T) {
	const cert, key = "member-e1.pem", "member-e1-key.pem"
	const resignWithSHA1 = `echo subjectAltName=DNS:localhost,IP:127.0.0.1 >../ext; openssl req -new -key member-e1-key.pem -subj /CN=e1 |
		openssl x509 -req -sha1 -extfile ../ext -CA ca.pem -CAkey ca-key.pem -set_serial 7 -days 999 -out member-e1.pem`
	shell := func(script string) func(host) { return func(h host) { h.sh(script) } }
	leaf := func(edit mt.Edit) func(host) {
		return func(h host) { h.ca.Leaf("member-e1", edit).Save(h.t, h.dir, "member-e1") }
	}
	for name, test := range map[string]struct {
		damage func(host)
		reason string
		newKey bool
	}{
		"no certificate":    {shell("rm " + cert), "missing", false},
		"empty":             {shell(": >" + cert), "unreadable", false},
		"cut short":         {shell("truncate -s 300 " + cert), "unreadable", false},
		"a line lost":       {shell("sed -i 4d " + cert), "unreadable", false},
		"DER":               {shell("openssl x509 -outform DER -in " + cert + " -out " + cert), "unreadable", false},
		"a byte order mark": {shell(`sed -i '1s/^/\xef\xbb\xbf/' ` + cert), "unreadable", false},
		"a link to nothing": {shell("ln -sf gone " + cert), "missing", false},
		"a link to itself":  {shell("rm " + cert + "; ln -s " + cert + " " + cert), "missing", false},
		"no key":            {shell("rm " + key), "key_missing", true},
		"an empty key":      {shell(": >" + key), "key_unreadable", true},
		"a key cut short":   {shell("truncate -s 100 " + key), "key_unreadable", true},
		"an encrypted key": {
			shell("openssl pkey -aes128 -passout pass:secret -in " + key + " -out new; mv new " + key), "key_unreadable", true,
		},
		"a curve that TLS lacks": {shell("openssl ecparam -name secp224r1 -genkey -noout -out " + key), "key_unreadable", true},
		"another key":            {shell("openssl ecparam -name prime256v1 -genkey -out " + key), "key_mismatch", false},
		"SHA-1":                  {shell(resignWithSHA1), "weak_signature", false},
		"expired":                {leaf(mt.Valid(-9*mt.Day, -mt.Day)), "expired", false},
		"not yet valid":          {leaf(mt.Valid(mt.Day, 9*mt.Day)), "not_yet_valid", false},
		"in its last third":      {leaf(mt.Valid(-70*mt.Day, 30*mt.Day)), "renewal_due", false},
		"serverAuth only":        {leaf(func(c *x509.Certificate) { c.ExtKeyUsage = c.ExtKeyUsage[1:] }), "missing_usage", false},
		"an address as a name": {
			leaf(func(c *x509.Certificate) { c.IPAddresses, c.DNSNames = nil, append(c.DNSNames, "127.0.0.1") }), "missing_names", false,
		},
		"from another etcd-ca": {func(h host) { mt.NewCA().Leaf("member-e1").Save(h.t, h.dir, "member-e1") }, "wrong_issuer", false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := member(t)
			h.run().OK(t)
			test.damage(h)
			before := h.tree()
			old := map[string][]byte{}
			for _, name := range []string{cert, key} {
				old[name], _ = os.ReadFile(h.file(name))
			}

			reply := h.converge()
			assert.Equal(t, []string{test.reason}, reply.Codes())
			assert.Equal(t, h.judge("member-e1").Serial, reply.Certificates["member"].SerialAfter)
			assert.Equal(t, test.newKey, !bytes.Equal(old[key], h.read(key)))
			for name, content := range old {
				if content != nil && !bytes.Equal(content, h.read(name)) {
					assert.Equal(t, [][]byte{content}, mt.Backups(t, h.file(name)))
				}
			}
			for _, name := range []string{"ca.pem", "ca-key.pem", "admin-e1.pem", "admin-e1-key.pem"} {
				assert.Equal(t, before["/ssl/"+name], h.tree()["/ssl/"+name])
			}
		})
	}
}

func TestNames(t *testing.T) {
	h := member(t)
	h.converge(mt.Args{"names": "old.example"})
	key := h.read("member-e1-key.pem")

	diff := h.converge(mt.Diff, mt.Args{"names": "new.example"}).Diff[0]
	assert.NotContains(t, diff.Before, "new.example")
	assert.Contains(t, diff.After, "serial: "+h.judge("member-e1").Serial+"\nnot after: ")
	assert.Contains(t, diff.After, "name: new.example\nname: old.example")

	assert.Equal(t, []string{"extra_names"}, h.converge(mt.Args{"names": "new.example", "prune": true}).Codes())
	assert.NotContains(t, h.judge("member-e1").Names, "DNS:old.example")
	assert.Equal(t, key, h.read("member-e1-key.pem"))

	h.converge(mt.Args{"force": true})
	assert.NotContains(t, h.judge("member-e1").Names, "DNS:new.example")
	assert.NotEqual(t, key, h.read("member-e1-key.pem"))

	mt.NewCA().Leaf("member-e1", func(c *x509.Certificate) { c.DNSNames = []string{"forged.example"} }).Save(t, h.dir, "member-e1")
	h.converge()
	assert.NotContains(t, h.judge("member-e1").Names, "DNS:forged.example")
}

func TestAnAddressThatEtcdAdvertisesIsNeverDropped(t *testing.T) {
	h := member(t)
	h.converge(mt.Args{"names": "in-use.example,unused.example"})
	url := etcdtest.New(t, etcdtest.Options{Members: 1}).Members[0].ClientURL
	mt.Write(t, h.file("../etcd.env"), fmt.Appendf(nil,
		"ETCD_LISTEN_CLIENT_URLS=%s\nETCD_ADVERTISE_CLIENT_URLS=https://in-use.example:2379\nETCD_CERT_FILE=%s\n", url, h.file("member-e1.pem")))
	h.converge(mt.Args{"force": true})
	assert.Contains(t, h.judge("member-e1").Names, "DNS:in-use.example")
	assert.NotContains(t, h.judge("member-e1").Names, "DNS:unused.example")
}

func TestAddressesInAnySpelling(t *testing.T) {
	h := member(t)
	h.converge(mt.Args{
		"names": []any{
			"2001:DB8:0::0001", "[2001:db8::1]", "fe80::1%eth0", "::ffff:192.0.2.1", " 192.0.2.1 ", "0.0.0.0", "::", "LB.Example.",
			"*.etcd.example", nil,
		},
	})
	assert.ElementsMatch(t, []string{
		"DNS:localhost", "DNS:lb.example", "DNS:*.etcd.example", "IP:127.0.0.1", "IP:0:0:0:0:0:0:0:1",
		"IP:192.0.2.1", "IP:2001:DB8:0:0:0:0:0:1", "IP:FE80:0:0:0:0:0:0:1",
	}, h.judge("member-e1").Names)

	for _, junk := range []string{
		"192.0.2.256", "192.0.2", "192.0.2.0/24", "192.0.2.1:2379", "https://e1", "a b", "a..b", "é.example", "{{ ip }}", "$(id)", "a\nb",
	} {
		reply := h.untouchedBy(mt.Args{"names": []string{junk}})
		assert.True(t, reply.Failed, junk)
		assert.Contains(t, reply.Msg, fmt.Sprintf("names: %q", junk))
	}
}

func TestOddHostNames(t *testing.T) {
	for name, commonName := range map[string]string{
		"node11.demo": "node11", "NODE_1": "NODE_1", "192.0.2.1": "192", "2001:db8::1": "2001:db8::1", "-x": "-x", "ca": "ca", "e-key": "e-key",
		strings.Repeat("a", 200): strings.Repeat("a", 52),
	} {
		h := member(t)
		h.name = name
		h.converge()
		h.converge(mt.Args{"force": true})
		assert.Equal(t, "CN=etcd-member-"+commonName, h.judge("member-"+name).Subject)
	}
	for _, name := range []string{"../e1", "a/b", "..", "a'b", `a"b`, "{{ 7*7 }}", "a b", "a\x00", strings.Repeat("a", 201)} {
		reply := member(t).untouchedBy(mt.Args{"host": name})
		assert.True(t, reply.Failed, name)
		assert.Contains(t, reply.Msg, "cannot be part of a file name")
	}
}

func TestValuesAsPeopleTypeThem(t *testing.T) {
	h := member(t)
	h.converge(mt.Args{"names": []string{"e1", "e2"}, "days": 90, "prune": true})
	h.isConverged(mt.Args{
		"names": " e2, E1,,e2 ", "days": "90", "prune": "yes", "force": "False", "kinds": "admin, member, admin", "renew_before": nil,
		"key_size": "",
	})
	assert.Contains(t, h.untouchedBy(mt.Args{"certdir": "/"}).Msg, "did you mean cert_dir?")
	assert.Contains(t, h.untouchedBy(mt.Args{"kinds": "membr"}).Msg, "did you mean member?")
	assert.Contains(t, h.untouchedBy(mt.Args{"renew_before": 30}).Msg, "such as 30d")
}

func TestACANearItsEndCapsLeavesAndIsWarnedAbout(t *testing.T) {
	h := member(t, mt.Valid(-3000*mt.Day, 10*mt.Day))
	h.converge()
	assert.Equal(t, h.sh("openssl x509 -noout -enddate -in ca.pem"), h.sh("openssl x509 -noout -enddate -in member-e1.pem"))
	assert.Contains(t, h.isConverged(mt.Args{"renew_before": "30d"}).Warned(), "ca_expiring")
}

func TestAnExpiredCAIsRefusedInCheckModeToo(t *testing.T) {
	h := member(t, mt.Valid(-9*mt.Day, -mt.Day))
	h.untouchedBy().Refused(t, "ca_expired")
	h.untouchedBy(mt.Check).Refused(t, "ca_expired")
}

func TestACAFileThatEtcdCannotLoadIsWarnedAbout(t *testing.T) {
	h := member(t)
	h.converge()
	h.sh("cat ca-key.pem >>ca.pem")
	assert.Contains(t, h.isConverged().Warned(), h.file("ca.pem"))
}

func TestAMarginAboveTheLifeCausesNoLoop(t *testing.T) {
	member(t).converge(mt.Args{"days": 10, "renew_before": "30d"})
}

func TestTheOnlyCopyOfACAKeyIsNeverDiscarded(t *testing.T) {
	for _, stem := range []string{"ca", "ca-next"} {
		h := member(t)
		mt.NewCA().Save(t, h.dir, stem)
		h.sh(fmt.Sprintf("mv %s-key.pem .clustercerts-staged-%[1]s-key.pem", stem))
		h.converge()
		mt.Load(t, h.dir, stem)
	}
}

func TestModesAreTheSameUnderAnyUmask(t *testing.T) {
	for _, umask := range []string{"000", "777"} {
		h := member(t)
		for range 2 {
			mt.ExecCommand(exec.Command("sh", "-c", "umask "+umask+`; exec "$0" -`, mt.Binary()), etcdcert.Module,
				h.args(mt.Args{"force": true})).OK(t)
		}
		assert.Equal(t, "640\n640\n700\n600", h.sh("stat -c %a member-* .clustercerts-backup .clustercerts-backup/member-e1-key.pem@*"))
	}
}

func TestOnlyUnsafeModesAreChanged(t *testing.T) {
	h := member(t)
	h.converge()
	h.sh("chmod 777 .; chmod 644 ca-key.pem ca.pem; chmod 400 member-e1-key.pem; chmod 666 member-e1.pem")
	assert.Equal(t, []string{"unsafe_mode", "unsafe_mode", "unsafe_mode"}, h.converge().Codes())
	h.converge(mt.Args{"force": true})
	assert.Equal(t, "755\n640\n644\n400\n644", h.sh("stat -c %a . ca-key.pem ca.pem member-e1-key.pem member-e1.pem"))
}

func TestOwners(t *testing.T) {
	needRoot(t)
	h := member(t)
	h.converge(mt.Args{"owner": 1234, "group": "4321"})
	h.converge(mt.Args{"owner": 1, "group": 1, "force": true, "kinds": "member,node"})
	assert.Equal(t, "1234:4321\n1234:4321\n1:1\n0:0", h.sh("stat -c %u:%g member-* node-e1.pem .clustercerts-backup"))
	assert.Contains(t, h.converge(mt.Args{"owner": "no-such-user", "force": true}).Warned(), "no-such-user")
}

func TestALinkedDirectoryStaysALink(t *testing.T) {
	h := member(t)
	mt.Shell(t, filepath.Dir(h.dir), "mv ssl real; ln -s real ssl")
	h.converge(mt.Args{"cert_dir": h.dir + "/"})
	assert.Equal(t, "real", mt.Shell(t, filepath.Dir(h.dir), "readlink ssl"))
	mt.Judge(t, h.file("../real"), "member-e1")
}

func TestALinkedFileIsNeverWrittenThrough(t *testing.T) {
	h := member(t)
	h.converge()
	h.sh("mkdir ../elsewhere; for f in member-*; do mv $f ../elsewhere; ln -s ../elsewhere/$f; done")
	h.isConverged()
	before := mt.Tree(t, h.file("../elsewhere"))
	h.converge(mt.Args{"force": true})
	assert.Equal(t, before, mt.Tree(t, h.file("../elsewhere")))
	h.judge("member-e1")
}

func TestBackupsAreBounded(t *testing.T) {
	h := member(t)
	var issued [][]byte
	for range 8 {
		h.run(mt.Args{"force": true}).OK(t)
		issued = append(issued, h.read("member-e1-key.pem"))
	}
	assert.Equal(t, issued[2:7], mt.Backups(t, h.file("member-e1-key.pem")))
}

func TestWhatIsTooLargeOrNoFileIsRefused(t *testing.T) {
	for script, message := range map[string]string{
		"truncate -s 1T member-e1.pem":                            "member-e1.pem exceeds the limit of 1 MiB",
		"truncate -s 1048577 ca-key.pem":                          "ca-key.pem exceeds the limit of 1 MiB",
		`ca=$(cat ca.pem); yes -- "$ca" | head -c 600000 >ca.pem`: "limit of 500 certificates",
		"mkfifo member-e1.pem":                                    "not a regular file",
		"mkdir member-e1-key.pem":                                 "not a regular file",
	} {
		h := member(t)
		h.sh(script)
		before := mt.Files(t, h.dir)
		assert.Regexp(t, message+`\n?.*hint: `, h.run().Msg)
		assert.Equal(t, before, mt.Files(t, h.dir))
	}
	names := make([]string, 1001)
	for i := range names {
		names[i] = fmt.Sprint("n", i)
	}
	h := member(t)
	assert.Contains(t, h.untouchedBy(mt.Args{"names": names}).Msg, "names must be at most 1000")
	h.converge(mt.Args{"names": names[:1000]})
}

func TestRunsAtOnce(t *testing.T) {
	for _, force := range []bool{false, true} {
		h := member(t)
		replies := make([]mt.Reply, 6)
		var runs sync.WaitGroup
		for i := range replies {
			runs.Go(func() { replies[i] = mt.Exec(etcdcert.Module, h.args(mt.Args{"force": force})) })
		}
		runs.Wait()
		changed := 0
		for _, reply := range replies {
			if reply.OK(t).Changed {
				changed++
			}
		}
		assert.Equal(t, map[bool]int{false: 1, true: len(replies)}[force], changed)
		h.isConverged()
		h.judge("member-e1")
		assert.Len(t, mt.Files(t, h.dir), 6)
	}
}

func TestNewCertificatesAreBackdated(t *testing.T) {
	h := member(t)
	h.converge()
	h.sh(fmt.Sprintf("openssl verify -CAfile ca.pem -attime %d member-e1.pem", time.Now().Add(-10*time.Minute).Unix()))
}
