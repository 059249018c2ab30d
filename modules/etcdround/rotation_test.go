package etcdround_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	mt "clustercerts/internal/moduletest"
	"clustercerts/internal/pki"
	"clustercerts/internal/state"
	"clustercerts/modules/steps"
)

// finish plays rounds as the role does, and returns their phases.
func (f *fleet) finish() (phases []string) {
	options := f.plan
	defer func() { f.plan = options }()
	for {
		f.plan = options.With(mt.Args{"previous": phases})
		result := f.play(mt.Run, nil).OK(f.t)
		if result.Pending {
			phases = append(phases, result.Phase)
		}
		if !result.Again {
			return phases
		}
	}
}

func (f *fleet) run(options mt.Args) []string {
	f.plan = options
	defer func() { f.plan = nil }()
	return f.finish()
}

func until(phase string) mt.Args { return rotate.With(mt.Args{"rotate_until": phase}) }

func TestARotationLeavesTheLiveKeyInNoBackup(t *testing.T) {
	f := usual(t)
	assert.Equal(t, []string{"stage", "trust", "reissue", "retire", "finish"}, f.run(rotate))
	line := strings.Split(string(f.read("e1", "ca-key.pem")), "\n")[2]
	assert.Equal(t, "e1/ssl/ca-key.pem\ne2/ssl/ca-key.pem\ne3/ssl/ca-key.pem", f.sh("grep -rlF '"+line+"' e1 e2 e3 cp w1 | sort"))
}

func TestARetiredCANeverComesBack(t *testing.T) {
	for _, phase := range []string{"", "trust", "reissue"} {
		for _, goal := range []string{"converge", "recover"} {
			t.Run("a backup from after "+phase+", then "+goal, func(t *testing.T) {
				t.Parallel()
				f := usual(t)
				if phase != "" {
					f.run(until(phase))
				}
				f.sh("mkdir backup; cp -a e1 e2 w1 backup")
				f.run(rotate)
				ca := mt.Load(t, f.dir("e3"), "ca")
				f.sh("rm -r e1 e2 w1; mv backup/* .")

				f.run(mt.Args{"goal": goal})

				f.requireCA(ca)
				f.judge("w1", "node")
				f.judge("e1", "member")
			})
		}
	}
}

func TestARotationGoesOnAfterAMemberWasRestoredWhileTheOldCAWasBeingRemoved(t *testing.T) {
	f := usual(t)
	f.sh("cp -a e3 backup")
	f.run(until("reissue"))
	next := mt.Load(t, f.dir("e1"), "ca-next")
	f.sh("cp e1/ssl/ca-next.pem e1/ssl/ca.pem; rm -r e3; mv backup e3")
	assert.Equal(t, []string{"retire", "finish"}, f.run(rotate))
	f.requireCA(next)
}

func TestThereIsNoRollbackOnceAMemberHasRetiredTheOldCA(t *testing.T) {
	f := usual(t)
	f.run(until("reissue"))
	next := mt.Load(t, f.dir("e1"), "ca-next")
	f.sh("cp e2/ssl/ca-next.pem e2/ssl/ca.pem")
	f.plan = until("rollback")
	f.refuses(t, "rollback_too_late")
	f.run(rotate)
	f.requireCA(next)
	assert.Empty(t, f.sh("find */ssl -maxdepth 1 -name 'ca-next*' -o -name 'ca-retiring*'"))
	assert.False(t, f.untouchedBy(nil).OK(t).Pending)
}

func TestARollbackReturnsToTheOldCA(t *testing.T) {
	for _, phase := range []string{"trust", "reissue"} {
		f := usual(t)
		ca := mt.Load(t, f.dir("e1"), "ca")
		f.run(until(phase))
		f.run(until("rollback"))
		f.requireCA(ca)
		f.judge("w1", "node")
		assert.Empty(t, f.run(until("rollback")), phase)
	}
}

func TestMembersThatAreWipedOneByOneDoNotForgetARotation(t *testing.T) {
	f := usual(t)
	f.run(until("reissue"))
	next := mt.Load(t, f.dir("e1"), "ca-next")
	for _, member := range f.groups["etcd"] {
		f.sh("rm -r " + member)
		f.run(nil)
	}
	assert.Equal(t, []string{"retire", "finish"}, f.run(rotate))
	f.requireCA(next)
}

func TestYourOwnCAMayReturnWhenYouAskForIt(t *testing.T) {
	f, own := usual(t), mt.NewCA()
	f.run(ownCA(own).With(until("trust")))
	f.run(until("rollback"))
	f.run(ownCA(own).With(rotate))
	f.converge()
	f.requireCA(own)
}

func TestWithTheNextKeyLostTheHintIsToGoBack(t *testing.T) {
	f := usual(t)
	ca := mt.Load(t, f.dir("e1"), "ca")
	f.run(until("trust"))
	f.sh("rm */ssl/ca-next-key.pem")
	f.plan = rotate
	assert.Contains(t, f.refuses(t, "ca_key_lost"), "etcd_certs_rotate_until=rollback")
	f.run(until("rollback"))
	f.requireCA(ca)
}

func TestACopyOfTheCAThatIsNotYetValidDoesNotSpread(t *testing.T) {
	f := usual(t)
	ca := mt.Load(t, f.dir("e1"), "ca")
	f.write("e3/ssl/ca.pem", ca.Renewed(mt.Valid(mt.Day, 40000*mt.Day)).PEM())
	_, touched := f.converge()
	assert.Equal(t, []string{"e3"}, touched)
	f.requireCA(ca)
}

func TestWheneverARunAdvisesRenewingTheCAThatRenewsIt(t *testing.T) {
	for _, renewBefore := range []string{"", "1d", "200d"} {
		f := newFleet(t, groups{"etcd": {"e1"}})
		mt.NewCA(mt.Valid(-900*mt.Day, 100*mt.Day)).Save(t, f.dir("e1"), "ca")
		f.vars["etcd_certs_renew_before"] = renewBefore
		result, _ := f.converge()
		require.Contains(t, result.Warned(), "run renew_etcd_ca.yml")

		assert.Equal(t, []string{"renew"}, f.run(mt.Args{"goal": "renew"}), renewBefore)
		assert.Empty(t, f.play(mt.Run, nil).Warned())
	}
}

func TestACAOutlivesShortCertificates(t *testing.T) {
	lasts := func(vars mt.Args, days string) bool {
		f := newFleet(t, groups{"etcd": {"e1"}})
		f.vars = vars
		f.converge()
		return strings.Contains(f.sh("openssl x509 -in e1/ssl/ca.pem -checkend $(("+days+" * 86400)) || true"), "will not expire")
	}
	assert.True(t, lasts(mt.Args{"certificates_duration": 90}, "3650"))
	assert.True(t, lasts(mt.Args{"certificates_duration": 90, "etcd_certs_ca_duration": "400"}, "399"))
	assert.False(t, lasts(mt.Args{"certificates_duration": 90, "etcd_certs_ca_duration": "400"}, "401"))
}

func TestTheFingerprintOfACAThatAnEarlierReleaseRetiredIsStillKnown(t *testing.T) {
	f := usual(t)
	from := rotate.With(mt.Args{"rotate_from": f.sh("openssl x509 -noout -fingerprint -sha256 -in e1/ssl/ca.pem")})
	f.run(from)
	f.sh("sed -i /fingerprint:/d e?/ssl/ca-retired.txt")
	assert.Empty(t, f.run(from))
}

func TestAnEmptyFingerprintBeginsNoRotationAndStopsNoOtherJob(t *testing.T) {
	f := usual(t)
	f.plan = mt.Args{"rotate_from": ""}
	f.untouchedBy(nil).OK(t)
	f.plan = f.plan.With(rotate)
	assert.Contains(t, f.untouchedBy(nil).Msg, `etcd_certs_rotate_from: "(empty)" is not a fingerprint`)
}

func TestAnOrderIsRefusedWhereAnotherRotationHasComeFirst(t *testing.T) {
	f := usual(t)
	f.plan = rotate
	late := f.untouchedBy(mt.Check).OK(t).Orders["e2"]
	f.run(until("trust"))
	before := mt.Tree(t, f.root)

	mt.Run(steps.Apply, mt.Args{"work": late}).Refused(t, "changed_meanwhile")

	assert.Equal(t, before, mt.Tree(t, f.root))
}

func TestAControlPlaneWithARetiredCAOfKubernetesGetsNoWayIntoEtcd(t *testing.T) {
	f := newFleet(t, groups{"etcd": {"e1"}, "kube_control_plane": {"cp1", "cp2"}, "kube_node": {"w1"}})
	old, current := mt.NewCA(), mt.NewCA()
	for _, host := range []string{"cp1", "cp2"} {
		f.hostVars[host] = mt.Args{"kube_cert_dir": f.home(host) + "/kube"}
	}
	f.converge()
	retired, _ := pki.ParseCerts(old.PEM())
	f.write("cp1/kube/ca.crt", current.PEM())
	f.write("cp1/kube/ca-retired.txt", []byte(state.Ledger{}.Retiring(retired[0], time.Now()).String()))
	f.write("cp2/kube/ca.crt", current.PEM())
	restore := func() {
		f.write("cp2/kube/ca.crt", old.PEM())
		f.sh("rm -rf cp2/ssl w1/ssl")
	}
	requireWithheld := func() {
		assert.Contains(t, f.play(mt.Run, nil).OK(t).Undone, "refusing to repair etcd's files on cp2")
		assert.NoDirExists(t, f.dir("cp2"))
		f.judge("w1", "node")
	}

	restore()
	requireWithheld()
	f.plan = rotate
	f.refuses(t, "ca_retired")

	f.write("cp2/kube/ca.crt", current.PEM())
	f.run(nil)
	f.judge("cp2", "node")

	// Once rotate_all.yml has told the members, no control plane needs to remember.
	assert.Equal(t, []string{"close"}, f.run(rotate.With(mt.Args{"part": "close"})))
	f.sh("rm cp1/kube/ca-retired.txt")
	restore()
	requireWithheld()
}
