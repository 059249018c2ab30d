package timer

import (
	"crypto/x509"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"clustercerts/internal/audit"
	"clustercerts/internal/finding"
	. "clustercerts/internal/moduletest"
	"clustercerts/internal/report/history"
)

func withAName(c *x509.Certificate) { c.DNSNames = append(c.DNSNames, "etcd.example.test") }

// byHand is a run on a member that has neither a timer nor an inventory.
func (m *member) byHand(how Renewal) Renewal {
	m.peersAt(0, 0)
	nowhere := m.root + "/nowhere"
	how.Places = audit.Places{EtcdEnvDir: m.root, KubeConfigDir: nowhere, CalicoCertDir: nowhere, CiliumCertDir: nowhere}
	return how
}

func TestTheCommandNeedsNoTimer(t *testing.T) {
	m := newMember(t, Valid(-3650*Day, -Day), withAName)
	how, before := m.byHand(Renewal{Check: true}), Tree(t, m.root)
	require.NoError(t, m.renew(how))
	assert.Contains(t, m.out, "would be renewed: "+m.dir+"/member-e1.pem (expired")
	require.Equal(t, before, Tree(t, m.root))

	how.Check = false
	require.NoError(t, m.renew(how))

	assert.Contains(t, Judge(t, m.dir, "member-e1").Names, "DNS:etcd.example.test")
	assert.WithinDuration(t, time.Now().Add(3649*Day), Load(t, m.dir, "member-e1").Cert.NotAfter, time.Hour, "as long as the old one's life")
	assert.NoDirExists(t, string(m.home()))
	entries, err := history.Read(history.Path(m.BinDir))
	require.NoError(t, err)
	assert.Contains(t, entries[0].By, "(clustercerts renew)")
}

func TestForceChangesOnlyTheDatesAndDamageLosesNoName(t *testing.T) {
	m := newMember(t, withAName)
	old, key := Judge(t, m.dir, "member-e1"), Read(t, m.dir+"/member-e1-key.pem")
	require.NoError(t, m.renew(m.byHand(Renewal{Force: true})))
	forced := Judge(t, m.dir, "member-e1")
	assert.NotEqual(t, old.Serial, forced.Serial)
	assert.ElementsMatch(t, old.Names, forced.Names)
	assert.Equal(t, key, Read(t, m.dir+"/member-e1-key.pem"))

	Write(t, m.dir+"/member-e1.pem", []byte("junk"))
	require.NoError(t, os.Remove(m.dir+"/admin-e1-key.pem"))
	require.NoError(t, m.renew(m.byHand(Renewal{})))
	assert.Subset(t, Judge(t, m.dir, "member-e1").Names, old.Names)
	Judge(t, m.dir, "admin-e1")
	assert.Equal(t, x509.ECDSA, Load(t, m.dir, "admin-e1").Cert.PublicKeyAlgorithm, "as the lost key was")
}

func TestTheCommandLeavesCAsAndStrangersAlone(t *testing.T) {
	for words, spoil := range map[string]func(*member){
		"(wrong_issuer)": func(m *member) { NewCA().Leaf("admin-e1").Save(m.t, m.dir, "admin-e1") },
		"cannot sign":    func(m *member) { Shell(m.t, m.dir, "rm ca-key.pem admin-e1.pem") },
		"ca.pem":         func(m *member) { Shell(m.t, m.dir, "rm ca.pem") },
	} {
		m := newMember(t)
		spoil(m)
		before := Tree(t, m.dir)
		require.ErrorContains(t, m.renew(m.byHand(Renewal{})), words)
		assert.Equal(t, before, Tree(t, m.dir))
	}
}

func TestTheCommandNamesTheOtherMembers(t *testing.T) {
	m := newMember(t)
	m.store()
	require.NoError(t, m.renew(Renewal{}))
	assert.Contains(t, m.out, "Not looked at: e2, e3.")
}

func TestTheAuditOffersTheCommandWhereItWouldDo(t *testing.T) {
	m := newMember(t, expired)
	NewCA().Leaf("admin-e1").Save(t, m.dir, "admin-e1")
	places, before := m.byHand(Renewal{}).Places, Tree(t, m.root)
	fixes := func() map[finding.Code]string {
		report, err := m.Audit(places, 0, "./clustercerts renew")
		require.NoError(t, err)
		all := map[finding.Code]string{}
		for _, f := range report.Findings {
			all[f.Code] = f.Fix
		}
		return all
	}
	assert.Equal(t, "./clustercerts renew", fixes()[finding.Expired])
	assert.Contains(t, fixes()[finding.WrongIssuer], "etcd_certs.yml")
	assert.Equal(t, before, Tree(t, m.root))

	require.NoError(t, os.Remove(m.dir+"/ca-key.pem"))
	assert.Contains(t, fixes()[finding.Expired], "etcd_certs.yml")
}

func TestTheCommandSaysWhatItCannotForceAndWhichNamesItCannotKnow(t *testing.T) {
	m := newMember(t, withAName)
	require.NoError(t, os.Remove(m.dir+"/member-e1.pem"))
	require.NoError(t, m.renew(m.byHand(Renewal{})))
	assert.Contains(t, m.out, "nothing shows which names "+m.dir+"/member-e1.pem had")

	require.NoError(t, os.Remove(m.dir+"/ca-key.pem"))
	require.ErrorContains(t, m.renew(m.byHand(Renewal{Force: true})), "--force renews nothing there")
}

func TestALostKeyIsRebuiltInItsOwnKind(t *testing.T) {
	for _, lost := range []string{"member-e1-key.pem", "member-e1*", "member-e1* admin-e1*"} {
		for _, hasTimer := range []bool{false, true} {
			m := newMember(t)
			how := m.byHand(Renewal{})
			if hasTimer {
				m.store()
				how = Renewal{}
			}
			Shell(t, m.dir, "rm "+lost)
			require.NoError(t, m.renew(how))
			Judge(t, m.dir, "member-e1")
			assert.Contains(t, Shell(t, m.dir, "openssl pkey -in member-e1-key.pem -noout -text_pub"), "P-256", lost)
		}
	}
}

func TestCheckModeKnowsWhereMetricsCannotGo(t *testing.T) {
	m := newMember(t)
	Shell(t, m.root, "touch file; ln -s nowhere dangling; mkdir -p taken/"+metricsName)
	for _, dir := range []string{m.root + "/file", m.root + "/file/below", m.root + "/dangling/below", m.root + "/taken", "/proc/metrics"} {
		require.Error(t, checkWritable(dir+"/"+metricsName), dir)
	}
	require.NoError(t, checkWritable(m.root+"/new/below/"+metricsName))
	assert.NoDirExists(t, m.root+"/new")
}
