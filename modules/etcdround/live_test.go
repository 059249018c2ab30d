package etcdround_test

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"clustercerts/internal/etcdtest"
	mt "clustercerts/internal/moduletest"
	"clustercerts/modules/steps"
)

var rotate = mt.Args{"goal": "rotate"}

// live is a fleet whose members run real etcd, with a control plane.
type live struct {
	*fleet
	etcd *etcdtest.Cluster
}

// prepared has certificates, and nothing running yet.
func prepared(t *testing.T, options etcdtest.Options) live {
	t.Parallel()
	return layOut(t, options)
}

func layOut(t *testing.T, options etcdtest.Options) live {
	c := etcdtest.New(t, options)
	f := newFleet(t, groups{"kube_control_plane": {"cp"}})
	f.root = c.Dir
	for _, m := range c.Members {
		f.groups["etcd"] = append(f.groups["etcd"], m.Name)
	}
	f.play(mt.Run, nil).OK(t)
	return live{f, c}
}

func running(t *testing.T, options etcdtest.Options) live {
	l := prepared(t, options)
	l.etcd.Start()
	return l
}

func (l live) files() map[string]any {
	files := map[string]any{}
	for _, host := range l.hosts() {
		files[host] = mt.Tree(l.t, l.dir(host))
	}
	return files
}

// refusesAtOnce checks a refusal in both modes, and that no certificate directory changes.
func (l live) refusesAtOnce(t *testing.T, code string) string {
	t.Helper()
	before := l.files()
	l.play(mt.Run, mt.Check).Refused(t, code)
	message := l.play(mt.Run, nil).Refused(t, code).Msg
	require.Empty(t, cmp.Diff(before, l.files()))
	return message
}

// settle plays a round and its closing check.
func (l live) settle() outcome {
	result := l.play(mt.Run, nil)
	result.OK(l.t)
	for _, host := range slices.Sorted(maps.Keys(result.Checks)) {
		require.Positive(l.t, mt.Run(steps.Check, mt.Args{"check": result.Checks[host]}).OK(l.t).Connected)
	}
	return result
}

// writeAs has etcdctl write through the first member with a host's files.
func (l live) writeAs(host, stem string) error {
	dir := l.dir(host)
	_, err := l.etcd.Members[0].Etcdctl("put", "a", "1", "--command-timeout=20s",
		"--cacert="+dir+"/ca.pem", "--cert="+dir+"/"+stem+".pem", "--key="+dir+"/"+stem+"-key.pem")
	return err
}

func TestNewCertificatesHaveWhatTheMembersAdmitThemBy(t *testing.T) {
	l := running(t, etcdtest.Options{
		Env: map[string]string{"ETCD_CLIENT_CERT_ALLOWED_HOSTNAME": "gate.example", "ETCD_PEER_CERT_ALLOWED_CN": "peers"},
	})
	l.vars["force_etcd_cert_refresh"] = true

	result := l.settle()

	assert.Equal(t, "e1", result.First)
	assert.Len(t, result.Checks, 4)
	assert.Equal(t, "CN=peers", l.judge("e2", "member").Subject)
	assert.Contains(t, l.judge("cp", "node").Names, "DNS:gate.example")
	require.NoError(t, l.writeAs("cp", "node-cp"))
}

func TestAKeyThatTheCipherSuitesCannotServeIsRefused(t *testing.T) {
	l := running(t, etcdtest.Options{Members: 1, Env: map[string]string{"ETCD_CIPHER_SUITES": "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"}})
	l.vars = mt.Args{"force_etcd_cert_refresh": true, "etcd_certs_key_type": "rsa"}
	assert.Regexp(t, "(?s)e1.*rsa in TLS1.2.*etcd_certs_key_type", l.refusesAtOnce(t, "would_not_serve"))

	l.vars["etcd_certs_key_type"] = "ecdsa"
	l.settle()
}

func TestACertificateThatTheFirstMembersPeersRejectIsTakenBackAndNobodyElseGetsOne(t *testing.T) {
	l := running(t, etcdtest.Options{Env: map[string]string{"ETCD_PEER_CERT_ALLOWED_HOSTNAME": "peers.example"}})
	// The running processes still demand the name, but nothing on disk says so any more.
	for _, m := range l.etcd.Members {
		m.SetEnv(map[string]string{"ETCD_PEER_CERT_ALLOWED_HOSTNAME": ""})
	}
	pairs := func() (all []string) {
		for _, host := range l.groups["etcd"] {
			all = append(all, string(mt.Load(t, l.dir(host), "member-"+host).PEM()))
		}
		return append(all, string(l.read("cp", "node-cp.pem")))
	}
	before := pairs()
	l.vars["force_etcd_cert_refresh"] = true

	message := l.play(mt.Run, nil).Refused(t, "not_working").Msg

	assert.Contains(t, message, "member-e1.pem does not work, and the old one is back in place")
	assert.Equal(t, before, pairs())
	require.NoError(t, l.writeAs("cp", "node-cp"))
}

func TestTheClosingCheckFailsForFilesThatDoNotWork(t *testing.T) {
	l := running(t, etcdtest.Options{Members: 1})
	l.sh("rm cp/ssl/node-cp.pem")
	check, good := mt.Args{"check": l.settle().Checks["cp"]}, mt.Load(t, l.dir("cp"), "node-cp")

	mt.NewCA().Leaf("node-cp").Save(t, l.dir("cp"), "node-cp")
	assert.Contains(t, mt.Run(steps.Check, check).Refused(t, "not_working").Msg, "rejects the certificate")

	good.Save(t, l.dir("cp"), "node-cp")
	l.write("cp/ssl/ca.pem", mt.NewCA().PEM())
	assert.Contains(t, mt.Run(steps.Check, check).Refused(t, "not_working").Msg, "does not verify")

	l.etcd.Members[0].Stop()
	assert.Contains(t, mt.Run(steps.Check, check).OK(t).Warned(), "could not try")
}

func TestAPairThatEtcdLoadsUnderAnotherNameIsRenewedThere(t *testing.T) {
	l := prepared(t, etcdtest.Options{Members: 1})
	m := l.etcd.Members[0]
	mt.Load(t, m.CertDir, "ca").Leaf("member-e1", mt.Valid(-300*mt.Day, 5*mt.Day)).Save(t, m.CertDir, "member-e1")
	l.etcd.Start()
	l.groups["etcd"], l.homes = []string{"e1.lab.example"}, map[string]string{"e1.lab.example": m.Dir}
	l.vars["etcd_certs_prune"] = true

	assert.Contains(t, l.settle().reasons["e1.lab.example"], "member-e1.pem renewal_due")

	assert.Contains(t, l.sh("openssl s_client -connect "+m.ClientURL[8:]+" </dev/null 2>/dev/null | openssl x509 -checkend 8640000"),
		"will not expire")
	mt.Usable(t, m.CertDir, "member-e1.lab.example")
	require.NoError(t, l.writeAs("cp", "node-cp"))
	assert.False(t, l.play(mt.Run, nil).Pending)
}

func TestAProcessWithAnotherCAFileStopsAChangeOfTheCA(t *testing.T) {
	l := prepared(t, etcdtest.Options{})
	elsewhere := filepath.Join(l.root, "e2/trusted.pem")
	l.sh("cp e2/ssl/ca.pem " + elsewhere)
	l.etcd.Members[1].SetEnv(map[string]string{"ETCD_TRUSTED_CA_FILE": elsewhere})
	l.etcd.Start()
	assert.Regexp(t, "e2:.*trusted.pem.*unmanaged_file", l.settle().Warned())

	l.plan = rotate
	assert.Contains(t, l.refusesAtOnce(t, "unmanaged_file"), elsewhere)

	l.sh("ln -sf ssl/ca.pem " + elsewhere)
	assert.NotContains(t, l.settle().Warned(), "unmanaged_file", "the way out that the hint names")
}

func TestAMemberIsFoundByItsProcessWhereNoEnvFileNamesIt(t *testing.T) {
	l := running(t, etcdtest.Options{Members: 1})
	l.vars["etcd_certs_env_dir"] = t.TempDir()
	l.write("e1/ssl/ca.pem", l.read("e1", "ca.pem"), mt.NewCA().PEM())

	plan := l.play(mt.Run, mt.Check).OK(t)

	assert.Contains(t, plan.Raw, `"client_url":"`+l.etcd.Members[0].ClientURL)
	assert.Contains(t, plan.Summary[0], "ca_not_loaded")
}

func TestAMemberThatTheInventoryLacksStopsAChangeOfTheCA(t *testing.T) {
	l := running(t, etcdtest.Options{})
	l.groups["etcd"] = []string{"e1", "e2"}
	assert.Contains(t, l.settle().Warned(), "member_unknown")

	for _, goal := range []string{"rotate", "renew"} {
		l.plan = mt.Args{"goal": goal}
		assert.Contains(t, l.refusesAtOnce(t, "member_unknown"), l.etcd.Members[2].PeerURL)
	}
}

func TestAHostOfAnotherClusterGetsNothing(t *testing.T) {
	l, theirs := running(t, etcdtest.Options{}), layOut(t, etcdtest.Options{Members: 1})
	theirs.etcd.Start()
	members := l.groups["etcd"]
	for _, stray := range []struct{ group, name, goal string }{
		{"kube_node", "e1", "converge"}, {"kube_node", "cp", "rotate"},
		{"etcd", "cp", "recover"}, {"etcd", "e1", "converge"}, {"etcd", "e1", "recover"},
	} {
		l.groups["etcd"], l.groups["kube_node"] = members, nil
		l.groups[stray.group] = append(slices.Clone(l.groups[stray.group]), "stray")
		l.homes, l.plan = map[string]string{"stray": theirs.home(stray.name)}, mt.Args{"goal": stray.goal}
		l.vars["etcd_certs_allow_outage"] = true
		assert.Regexp(t, "^stray ", l.refusesAtOnce(t, "other_cluster"), stray)
	}
	theirs.etcd.Members[0].Stop()
	l.refusesAtOnce(t, "other_cluster")
}

func TestWhatALaterPhaseWouldRefuseIsRefusedBeforeTheFirstWrite(t *testing.T) {
	t.Run("two members", func(t *testing.T) {
		l := running(t, etcdtest.Options{Members: 2})
		for _, until := range []string{"trust", "retire"} {
			l.plan = rotate.With(mt.Args{"rotate_until": until})
			assert.Contains(t, l.refusesAtOnce(t, "quorum_at_risk"), "etcd_certs_allow_outage")
		}
	})
	t.Run("a member is stopped", func(t *testing.T) {
		l := running(t, etcdtest.Options{})
		l.etcd.Members[2].Stop()
		l.plan = rotate
		assert.Contains(t, l.refusesAtOnce(t, "quorum_at_risk"), "e3")
	})
	t.Run("a recovery would strand the control plane", func(t *testing.T) {
		l := running(t, etcdtest.Options{Members: 1})
		l.sh("rm e1/ssl/ca.pem e1/ssl/ca-key.pem")
		l.plan, l.limit, l.vars["etcd_certs_allow_outage"] = mt.Args{"goal": "recover"}, []string{"e1"}, true
		assert.Contains(t, l.refusesAtOnce(t, "host_absent"), "cp")
	})
}

func TestCheckModeShowsEveryRoundOfARotation(t *testing.T) {
	l := running(t, etcdtest.Options{})
	l.plan = rotate

	summary := l.play(mt.Run, mt.Check).OK(t).Summary

	assert.Regexp(t, `which ends on 20\d\d-`, summary[0])
	rounds := summary[slices.Index(summary, "The whole job, as rehearsed:")+1:]
	require.Len(t, rounds, 5)
	for i, pattern := range []string{
		"^stage: ", "^trust: .* 4 host.*restart etcd on e., etcd on e., etcd on e.$", "^reissue: ", "^retire: .*restart", "^finish: ",
	} {
		assert.Regexp(t, pattern, rounds[i])
	}
}

func TestAForcedRefreshSurvivesAFirstRoundThatOnlyRestarts(t *testing.T) {
	l := running(t, etcdtest.Options{})
	m, ours, other := l.etcd.Members[2], l.read("e3", "ca.pem"), mt.NewCA()
	pair := mt.Load(t, m.CertDir, "member-e3")
	// e3 starts without the cluster's CA, and gets it on disk afterwards.
	l.write("e3/ssl/ca.pem", other.PEM())
	other.Leaf("member-e3").Save(t, m.CertDir, "member-e3")
	m.Restart()
	require.Eventually(t, func() bool {
		return l.sh("openssl s_client -connect "+m.PeerURL[8:]+" </dev/null 2>/dev/null | grep -c 'BEGIN CERT' || true") == "1"
	}, 2*time.Minute, 200*time.Millisecond)
	l.write("e3/ssl/ca.pem", ours)
	pair.Save(t, m.CertDir, "member-e3")
	l.vars["force_etcd_cert_refresh"] = true

	first := l.play(mt.Run, nil).OK(t)
	require.True(t, first.Again)
	require.Empty(t, first.Orders)
	m.Restart()
	m.WaitHealthy()
	l.plan = mt.Args{"previous": []string{first.Phase}}

	assert.Contains(t, l.settle().reasons["cp"], "node-cp.pem forced")
}

func TestAMemberWhoseCertificateLacksItsLivePeerAddressGetsIt(t *testing.T) {
	l := running(t, etcdtest.Options{Members: 1})
	m := l.etcd.Members[0]
	list, err := m.Etcdctl("member", "list")
	require.NoError(t, err)
	id, _, _ := strings.Cut(list, ",")
	_, err = m.Etcdctl("member", "update", id, "--peer-urls=https://127.0.0.77:2380")
	require.NoError(t, err)

	l.settle()

	assert.Contains(t, l.judge("e1", "member").Names, "IP:127.0.0.77")
}

func TestAnEtcdProcessThatIsNoMemberStopsOnlyAChangeOfTheCA(t *testing.T) {
	l := running(t, etcdtest.Options{Members: 1})
	m, spare := l.etcd.Members[0], etcdtest.New(t, etcdtest.Options{Members: 1}).Members[0]
	spare.SetEnv(map[string]string{
		"ETCD_TRUSTED_CA_FILE": m.File("ca.pem"), "ETCD_CERT_FILE": m.File("member-e1.pem"), "ETCD_KEY_FILE": m.File("member-e1-key.pem"),
	})
	l.sh("cp -a e1/ssl " + spare.CertDir)
	spare.Start()
	spare.WaitHealthy()
	l.vars["etcd_certs_allow_outage"] = true
	assert.False(t, l.settle().Pending)

	l.plan = rotate
	assert.Contains(t, l.refusesAtOnce(t, "unmanaged_file"), fmt.Sprint("process ", spare.PID()))
}

func TestAWrongPathInTheEnvFileDoesNotKeepKubesprayFromCorrectingIt(t *testing.T) {
	l := running(t, etcdtest.Options{Members: 1})
	l.etcd.Members[0].SetEnv(map[string]string{"ETCD_TRUSTED_CA_FILE": l.dir("e1") + "/typo.pem"})
	l.refusesAtOnce(t, "unmanaged_file")

	l.vars["etcd_certs_before_kubespray"] = true

	assert.False(t, l.settle().Pending)
}
