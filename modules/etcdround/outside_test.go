package etcdround_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	mt "clustercerts/internal/moduletest"
)

func (f *fleet) companyOptions() mt.Args {
	var surveys []string
	for _, client := range f.clients {
		if host := fmt.Sprint(client["host"]); f.limit == nil || slices.Contains(f.limit, host) {
			survey, _ := f.survey(host, mt.Args{"client": client})
			surveys = append(surveys, survey)
		}
	}
	return mt.Args{
		"has_sign_command": f.signer["sign_command"] != nil, "has_sign_dir": f.signer["sign_dir"] != nil,
		"signed_ca": f.signedCA, "clients": f.clients, "client_surveys": surveys,
	}
}

// company is a root and an intermediate that openssl signs with, away from the hosts.
type company struct {
	dir           string
	root, issuing mt.Pair
}

func newCompany(t *testing.T) company {
	c := company{dir: t.TempDir(), root: mt.NewCA()}
	c.issuing = c.root.Intermediate("issuing")
	c.root.Save(t, c.dir, "root")
	c.issuing.Save(t, c.dir, "issuing")
	return c
}

func (c company) openssl(ca, days string) string {
	return fmt.Sprintf("openssl x509 -req -copy_extensions copy -CA %[1]s.pem -CAkey %[1]s-key.pem -days %s", filepath.Join(c.dir, ca), days)
}

// command notes each call, and prints the chain before the certificate.
func (c company) command(ca string) mt.Args {
	return mt.Args{"sign_command": fmt.Sprintf("cd %s; echo $CERT_NAME >>calls; cat root.pem; %s", c.dir, c.openssl(ca, "$CERT_DAYS"))}
}

func (c company) calls(t *testing.T) []string {
	return strings.Fields(mt.Shell(t, c.dir, "touch calls; cat calls; rm calls"))
}

func (c company) signAll(t *testing.T, ca string) {
	mt.Shell(t, c.dir, `for r in out/*.csr; do [ -e ${r%csr}crt ] || `+c.openssl(ca, "365")+` -in $r -out ${r%csr}crt 2>/dev/null; done`)
}

// leaves sets the fleet up for a signer of every leaf, and returns the plan's options.
func (c company) leaves(f *fleet, signer mt.Args) mt.Args {
	f.signer, f.vars["etcd_certs_signs"] = signer, "leaves"
	return mt.Args{"ca_cert": string(c.root.PEM()) + string(c.issuing.PEM())}
}

func (f *fleet) requireOnly(ca mt.Pair) {
	for _, host := range f.hosts() {
		require.Equal(f.t, string(ca.PEM()), string(f.read(host, "ca.pem")), host)
	}
	f.judge("e2", "member")
	f.judge("w1", "node")
}

// stopsAtRequest plays the round that asks the signer, which must fail.
func (f *fleet) stopsAtRequest(t *testing.T, options mt.Args, code string) mt.Reply {
	t.Helper()
	const inUse = "find . -type f ! -name '.clustercerts-*' ! -name ca-request-key.pem | sort | xargs -r sha256sum"
	before := f.sh(inUse)
	f.plan = options
	reply := f.play(mt.Run, nil).Refused(t, code)
	require.Equal(t, before, f.sh(inUse))
	return reply
}

func TestARotationToASignerOfLeavesAsksOnceForEachAndLeavesNoCAKey(t *testing.T) {
	t.Parallel()
	f, c := usual(t), newCompany(t)
	f.run(rotate) // This leaves a CA's key among the backups.
	options := c.leaves(f, c.command("issuing"))
	f.plan = rotate.With(options)
	f.untouchedBy(mt.Check).OK(t)
	assert.Empty(t, c.calls(t))

	assert.Equal(t, []string{"request", "stage", "trust"}, f.run(until("trust").With(options)))
	assert.Empty(t, f.run(options), "an ordinary run leaves the held certificates alone")
	assert.Equal(t, []string{"reissue", "retire", "finish"}, f.run(rotate.With(options)))

	assert.Len(t, c.calls(t), 8)
	f.requireOnly(c.issuing)
	assert.Empty(t, f.sh("find . -name 'ca*key*' -o -name '.clustercerts-staged-*'"))

	f.groups["kube_node"] = []string{"w1", "w2"}
	f.run(options)
	assert.Equal(t, []string{"etcd-node-w2"}, c.calls(t))
	f.judge("w2", "node")

	f.signer, f.plan = mt.Args{"sign_command": "false"}, options
	quiet := f.untouchedBy(nil).OK(t)
	assert.False(t, quiet.Pending)
	assert.Empty(t, quiet.Warnings)
}

func TestASignerThatMisbehavesIsNamedAndChangesNothing(t *testing.T) {
	t.Parallel()
	f, c := usual(t), newCompany(t)
	for _, test := range []struct{ command, code, says string }{
		{"echo s3cret; echo s3cret >&2; exit 3", "signer_failed", "exit status 3"},
		{"echo s3cret", "bad_delivery", "no PEM certificate"},
		{"yes s3cret", "signer_failed", "failed for etcd-"},
		{c.openssl("issuing", "30"), "bad_delivery", "its life is 30 days, not 365 days"},
		{c.openssl("issuing", "365") + " -subj /CN=other", "bad_delivery", `it is for "CN=other"`},
		{c.openssl("root", "365"), "bad_delivery", "not the CA that your *_certs_ca_cert names"},
	} {
		reply := f.stopsAtRequest(t, rotate.With(c.leaves(f, mt.Args{"sign_command": test.command})), test.code)
		assert.Contains(t, reply.Msg, test.says)
		assert.NotContains(t, reply.Raw, "s3cret")
	}
	hung := f.stopsAtRequest(t, rotate.With(c.leaves(f, mt.Args{"sign_command": "sleep 600 | cat", "sign_timeout": 1})), "signer_failed")
	assert.Contains(t, hung.Msg, "no answer")
}

func TestTwoSignersAreRefusedBeforeAnyRequestIsMade(t *testing.T) {
	t.Parallel()
	f := usual(t)
	f.signer = mt.Args{"sign_command": "true", "sign_dir": t.TempDir()}
	assert.Contains(t, f.refuses(t, "bad_inventory"), "both etcd_certs_sign_command and etcd_certs_sign_dir")
}

func TestANewClusterAndItsRenewalWaitForAnOfflineSignerOfLeaves(t *testing.T) {
	t.Parallel()
	f, c := newFleet(t, groups{"etcd": {"e1", "e2"}, "kube_node": {"w1"}}), newCompany(t)
	options := c.leaves(f, mt.Args{"sign_dir": c.dir + "/out"})
	assert.Contains(t, f.stopsAtRequest(t, options, "waiting").Msg, "waiting for 5 certificate(s)")
	c.signAll(t, "issuing")
	f.run(options)
	f.requireOnly(c.issuing)

	f.hostVars["e2"] = mt.Args{"etcd_cert_alt_names": "etcd.example.com"}
	assert.Contains(t, f.stopsAtRequest(t, options, "waiting").Msg, "waiting for 1 certificate(s)")
	c.signAll(t, "issuing")
	f.run(options)
	assert.Contains(t, f.judge("e2", "member").Names, "DNS:etcd.example.com")
}

func TestAnOfflineIntermediateTakesTwoRunsAndItsRootIsNeverTrusted(t *testing.T) {
	t.Parallel()
	f, c := usual(t), newCompany(t)
	f.signer = mt.Args{"sign_dir": c.dir + "/out"}
	assert.Contains(t, f.stopsAtRequest(t, rotate, "waiting").Msg, "etcd-ca.csr (3653 days)")
	f.plan = nil
	assert.Contains(t, f.untouchedBy(nil).OK(t).Warned(), "signer_unused")

	c.signAll(t, "root")
	assert.Equal(t, []string{"request", "stage", "trust", "reissue", "retire", "finish"}, f.run(rotate))

	ca := mt.Load(t, f.dir("e3"), "ca")
	require.NoError(t, ca.Cert.CheckSignatureFrom(c.root.Cert))
	f.requireOnly(ca)
	assert.Empty(t, f.sh("find . -name 'ca-request*'"))
	f.stopsAtRequest(t, rotate, "waiting") // The last answer is not taken for the next CA.
}

func TestANewClusterGetsItsIntermediateFromACommandWhichAlsoRenewsIt(t *testing.T) {
	t.Parallel()
	f, c := newFleet(t, groups{"etcd": {"e1", "e2"}, "kube_node": {"w1"}}), newCompany(t)
	f.signer, f.vars["etcd_certs_ca_duration"] = c.command("root"), 400
	f.stopsAtRequest(t, mt.Args{"ca_cert": string(mt.NewCA().PEM())}, "bad_delivery")
	assert.Equal(t, []string{"request", "converge"}, f.run(mt.Args{"ca_cert": string(c.root.PEM())}))
	first := mt.Load(t, f.dir("e2"), "ca")
	f.requireOnly(first)

	f.vars = mt.Args{"etcd_certs_ca_duration": 2000, "etcd_certs_renew_before": "500d"}
	assert.Equal(t, []string{"request", "renew"}, f.run(mt.Args{"goal": "renew"}))
	renewed := mt.Load(t, f.dir("e2"), "ca")
	assert.Equal(t, first.KeyPEM(), renewed.KeyPEM())
	assert.True(t, renewed.Cert.NotAfter.After(first.Cert.NotAfter))
	f.requireOnly(renewed)
}

func TestSignerVariablesThatCannotWorkAreRefused(t *testing.T) {
	f := usual(t)
	f.vars["etcd_certs_signs"] = "leaves"
	assert.Contains(t, f.refuses(t, "bad_inventory"), "needs an outside signer")
	f.signer, f.plan = mt.Args{"sign_command": "false"}, mt.Args{"ca_cert": string(mt.NewCA().PEM()) + string(mt.NewCA().PEM())}
	assert.Contains(t, f.refuses(t, "bad_inventory"), "not one chain")
}

func TestASignersOwnLifeIsTakenWhereTheInventoryLeavesKubespraysDefault(t *testing.T) {
	t.Parallel()
	f, c := newFleet(t, groups{"etcd": {"e1", "e2"}, "kube_node": {"w1"}}), newCompany(t)
	options := c.leaves(f, mt.Args{"sign_command": c.openssl("issuing", "30")})
	f.vars["certificates_duration"], f.vars["certificates_duration_is_set"] = 36500, true
	assert.Contains(t, f.stopsAtRequest(t, options, "bad_delivery").Msg, "its life is 30 days")

	delete(f.vars, "certificates_duration_is_set")
	f.run(options)
	f.requireOnly(c.issuing)
	f.plan = options
	assert.False(t, f.untouchedBy(nil).OK(t).Pending)
}
