package etcdround_test

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"clustercerts/internal/ansible"
	mt "clustercerts/internal/moduletest"
)

var due = mt.Valid(-300*mt.Day, 5*mt.Day)

func user(c *x509.Certificate) {
	c.Subject = pkix.Name{CommonName: "apiserver", Organization: []string{"ops"}, OrganizationalUnit: []string{"k8s"}, Country: []string{"NZ"}}
}

func TestARenewalKeepsTheSubject(t *testing.T) {
	for name, change := range map[string]func(*fleet){
		"it is due":        func(*fleet) {},
		"a forced refresh": func(f *fleet) { f.vars["force_etcd_cert_refresh"] = true },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := usual(t)
			pairs := map[string]string{"e1": "member", "e2": "admin", "cp": "node", "w1": "node"}
			for host, kind := range pairs {
				mt.Load(t, f.dir("e1"), "ca").Leaf(kind+"-"+host, due, user).Save(t, f.dir(host), kind+"-"+host)
			}
			change(f)
			_, touched := f.converge()
			for host, kind := range pairs {
				assert.Contains(t, touched, host)
				assert.Equal(t, "CN=apiserver,OU=k8s,O=ops,C=NZ", f.judge(host, kind).Subject, host)
			}
		})
	}
}

func TestAWorkerKeepsOnlyItsOwnNamesAndIsToldOfTheRest(t *testing.T) {
	f := usual(t)
	f.hostVars["w1"] = mt.Args{"ip": "192.0.2.9"}
	names := func(c *x509.Certificate) {
		c.DNSNames, c.IPAddresses = []string{"w1", "e1", "backup.example"}, []net.IP{net.ParseIP("192.0.2.9"), net.ParseIP("192.0.2.1")}
	}
	for _, host := range []string{"w1", "cp"} {
		mt.Load(t, f.dir("e1"), "ca").Leaf("node-"+host, due, names).Save(t, f.dir(host), "node-"+host)
	}
	result, _ := f.converge()
	assert.ElementsMatch(t, []string{"DNS:w1", "IP:192.0.2.9", "IP:255.255.255.255"}, f.judge("w1", "node").Names)
	assert.Contains(t, f.judge("cp", "node").Names, "DNS:backup.example")
	assert.Regexp(t, `^w1:.* lacks backup.example, .*names_dropped\)$`, result.Warned())
}

func TestAWorkerCannotRenewACertificateWhoseKeyItLacks(t *testing.T) {
	f := usual(t)
	stolen, own := mt.Load(t, f.dir("e1"), "ca").Leaf("x", due, user), f.read("w1", "node-w1-key.pem")
	stolen.Save(t, f.dir("w1"), "node-w1")

	// It shows the survey a pair, as if it had lied, and then has only its own key to ask with.
	lying := f.play(func(module ansible.Module, args mt.Args) mt.Reply {
		f.write("w1/ssl/node-w1-key.pem", own)
		return mt.Run(module, args)
	}, nil)
	assert.True(t, lying.Failed)
	assert.Contains(t, lying.transcript, "did not show that it has that certificate's key")

	honest, _ := f.converge()
	assert.Equal(t, "CN=etcd-node-w1", f.judge("w1", "node").Subject)
	assert.Contains(t, honest.Warned(), "subject_changes")
}

func TestARenewalKeepsTheChain(t *testing.T) {
	root := mt.NewCA()
	own := root.Intermediate("own")
	f := newFleet(t, groups{"etcd": {"e1"}})
	f.plan = mt.Args{"ca_cert": string(own.PEM()), "ca_key": string(own.KeyPEM())}
	f.converge()
	f.write("root.pem", root.PEM())
	f.write("e1/ssl/member-e1.pem", f.read("e1", "member-e1.pem"), own.PEM())

	f.vars["etcd_cert_alt_names"] = "new.example"
	f.converge()

	assert.Contains(t, f.judge("e1", "member").Names, "DNS:new.example")
	assert.Contains(t, f.sh("openssl verify -CAfile root.pem -untrusted e1/ssl/member-e1.pem e1/ssl/member-e1.pem"), "OK")
}

func TestHostsThatWouldShareASubjectAreNamed(t *testing.T) {
	f := usual(t)
	f.groups["kube_node"] = []string{"w1", "w1.other.example", "w2"}
	result, _ := f.converge()
	assert.Regexp(t, `^w1, w1.other.example: .*CN etcd-node-w1,.*subject_shared\)$`, result.Warned())
}

func constrained(domains []string, networks ...string) mt.Pair {
	return mt.NewCA(func(c *x509.Certificate) {
		c.PermittedDNSDomains, c.PermittedDNSDomainsCritical = domains, true
		for _, text := range networks {
			_, network, _ := net.ParseCIDR(text)
			c.PermittedIPRanges = append(c.PermittedIPRanges, network)
		}
	})
}

func ownCA(ca mt.Pair) mt.Args {
	return mt.Args{"ca_cert": string(ca.PEM()), "ca_key": string(ca.KeyPEM())}
}

func TestACAWithNameConstraints(t *testing.T) {
	t.Run("gets certificates within them", func(t *testing.T) {
		f := newFleet(t, groups{"etcd": {"e1.lab.example"}, "kube_node": {"w1"}})
		f.vars["ip"], f.plan = "192.0.2.1", ownCA(constrained([]string{"lab.example"}, "192.0.2.0/24", "127.0.0.0/8"))
		result, _ := f.converge()
		assert.ElementsMatch(t, []string{"DNS:e1.lab.example", "IP:127.0.0.1", "IP:192.0.2.1"}, f.judge("e1.lab.example", "member").Names)
		assert.Equal(t, []string{"IP:127.0.0.1"}, f.judge("w1", "node").Names)
		assert.Regexp(t, "forbid localhost, ::1.*forbidden_names", result.Warned())
	})
	t.Run("is refused where they forbid a member's address", func(t *testing.T) {
		f := newFleet(t, groups{"etcd": {"e1"}})
		f.vars["ip"], f.plan = "192.0.2.1", ownCA(constrained(nil, "127.0.0.0/8"))
		assert.Contains(t, f.refuses(t, "forbidden_names"), "192.0.2.1")
	})
	t.Run("is not rotated to where clients may use a forbidden name", func(t *testing.T) {
		f := usual(t)
		f.plan = ownCA(constrained([]string{"lab.example"})).With(rotate)
		assert.Contains(t, f.refuses(t, "forbidden_names"), "localhost")
	})
	t.Run("has a certificate that breaks them reissued", func(t *testing.T) {
		ca := constrained(nil, "127.0.0.0/8")
		f := newFleet(t, groups{"etcd": {"e1"}, "kube_node": {"w1"}})
		f.plan = ownCA(ca)
		f.converge()
		ca.Leaf("node-w1", func(c *x509.Certificate) { c.IPAddresses = []net.IP{net.IPv4bcast} }).Save(t, f.dir("w1"), "node-w1")
		result, _ := f.converge()
		assert.Equal(t, []string{"node-w1.pem forbidden_names"}, result.reasons["w1"])
		f.judge("w1", "node")
	})
}

func TestOneMachineUnderTwoNamesKeepsTheFilesOfBoth(t *testing.T) {
	f := newFleet(t, groups{"etcd": {"e1"}, "kube_control_plane": {"m1"}})
	f.homes, f.vars["etcd_certs_prune"] = map[string]string{"m1": f.home("e1")}, true
	f.play(mt.Run, nil).OK(t)
	f.vars["force_etcd_cert_refresh"] = true
	f.play(mt.Run, nil).OK(t)
	delete(f.vars, "force_etcd_cert_refresh")

	result := f.untouchedBy(nil).OK(t)
	assert.Contains(t, result.Warned(), "same_machine")
	assert.Equal(t, "admin-e1 ca member-e1 node-m1", f.layout()["e1"])

	f.groups = groups{"etcd": {"e1", "m1"}}
	assert.Contains(t, f.refuses(t, "same_machine"), "e1, m1")
}

func TestPruningKeepsABackup(t *testing.T) {
	f := usual(t)
	f.sh("cp w1/ssl/node-w1* e1/ssl")
	f.vars["etcd_certs_prune"] = true
	f.converge()
	assert.Equal(t, "admin-e1 ca member-e1", f.layout()["e1"])
	assert.Len(t, mt.Backups(t, f.dir("e1")+"/node-w1-key.pem"), 1)
}

func TestAPluginThatOnlyItsLinksShowIsKeptWorking(t *testing.T) {
	f := usual(t)
	mt.Load(t, f.dir("e1"), "ca").Leaf("node-w1", due).Save(t, f.dir("w1"), "node-w1")
	f.linkPlugin("w1", "calico", 0o640)
	f.vars["kube_network_plugin"] = "calico"
	result, _ := f.converge()
	assert.Contains(t, result.reasons["w1"], "node-w1.pem renewal_due")
	f.requirePluginFollows("w1", "calico")

	f.sh("rm -r w1/calico")
	mt.NewCA().Leaf("node-w1").Save(t, f.dir("w1"), "node-w1")
	f.linkPlugin("w1", "calico", 0o640)
	_, touched := f.converge()
	assert.Empty(t, touched, "links alone earn a worker no certificate")
}

// padded makes the plan's arguments as large as thousands of workers would.
func padded(room int) mt.Runner {
	return func(module ansible.Module, args mt.Args) mt.Reply {
		if module.Name == "certs_plan" {
			args = args.With(mt.Args{"_ansible_padding": strings.Repeat("x", ansible.MaxArgsSize-len(args.JSON(module))-room)})
		}
		return mt.Run(module, args)
	}
}

func TestARotationWhoseSurveysWouldOutgrowTheLimitDoesNotBegin(t *testing.T) {
	f := usual(t)
	size := func() (total int) {
		for _, host := range f.hosts() {
			survey, _ := f.survey(host)
			total += len(survey)
		}
		return total
	}
	before := size()
	f.plan = rotate
	refused := f.play(padded(2000), nil).Refused(t, "too_large")
	assert.NoFileExists(t, f.dir("e1")+"/ca-next.pem", refused.Msg)

	f.play(padded(before), nil).OK(t)
	f.plan = rotate.With(mt.Args{"rotate_until": "reissue"})
	f.finish()
	require.Greater(t, size()-before, 2000, "the refusal was right")
	require.Less(t, size()-before, before, "and so was the consent")
}
