package plan

import (
	"crypto/x509"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
)

func (w *world) useKeylessSigner() {
	ca := pki.ImagineCA("company", "the signer's key", 5*kubeYear, w.now)
	w.signer = Signer{Keyless: map[CA]*x509.Certificate{ClusterCA: ca}}
	for _, node := range w.controlPlanes() {
		node.Observed.Materials = maps.Clone(node.Observed.Materials)
		maps.DeleteFunc(node.Observed.Materials, func(file string, _ Material) bool { return strings.Contains(file, signingFlag) })
		node.Observed.Named = slices.DeleteFunc(slices.Clone(node.Observed.Named), func(n Named) bool { return n.Option == signingFlag })
	}
}

func TestAMoveToIntermediatesAsksForEachCAOnce(t *testing.T) {
	w := newWorld(t, 0)
	w.signer = Signer{Intermediates: true}
	assert.Contains(t, w.mustRun(converge).Warnings[0], finding.SignerUnused)
	old := w.keys()

	w.mustRun(rotateNow)

	w.requireNoneOf(old)
	assert.Equal(t, map[string]int{"cp1 ca-next.crt": 1, "cp1 front-proxy-ca-next.crt": 1, "cp1 etcd/ca-next.crt": 1}, w.signed)
}

func TestKilledAfterEachStepAMoveToAKeylessCAAsksOnceForEachLeaf(t *testing.T) {
	t.Parallel()
	eachKill(t, func(w *world) Goal {
		w.useKeylessSigner()
		return fromNow(w)
	}, func(w *world, goal Goal, old map[pki.KeyID]string) {
		w.follow(goal)
		w.requireNoneOf(old)
		assert.Equal(t, w.signer.Keyless[ClusterCA], w.ca().Leaf())
		assert.Contains(t, w.signed, "w1 kubelet.conf")
		for what, calls := range w.signed {
			assert.Equal(t, 1, calls, what)
		}
		for _, node := range w.nodes {
			assert.Empty(t, node.Observed.keyFile(w.ca().Key()))
			assert.False(t, node.Observed.Authorities[ClusterCA].Key.Exists)
		}
	})
}

func TestAMoveToAKeylessCARollsBack(t *testing.T) {
	w := newWorld(t, 0)
	old := w.ca()
	w.useKeylessSigner()
	w.mustRun(until("reissue"))
	w.signer = Signer{}

	w.follow(until("rollback"))

	assert.Equal(t, old, w.ca())
}

func TestAKeylessCAThatCannotWorkIsRefusedBeforeTheFirstWrite(t *testing.T) {
	for code, spoil := range map[finding.Code]func(*world){
		finding.WouldNotStart: func(w *world) { w.nodes[1].Observed.Named = kubeadmsFlags(Components...) },
		finding.BadInventory:  func(w *world) { w.signer.Keyless[ClusterCA] = w.ca().Leaf() },
		finding.WouldNotServe: func(w *world) { w.signer.Keyless[ClusterCA].PermittedDNSDomains = []string{"example.test"} },
	} {
		w := newWorld(t, 0)
		w.useKeylessSigner()
		spoil(w)
		assert.Equal(t, code, w.refusal(rotate).Code)
		assert.Len(t, w.history, 1)
	}
}

func TestUnderAKeylessCAAKubeletsLoginIsRenewedWithTheRest(t *testing.T) {
	c := newKubeCluster(t, 250*kubeDay)
	isRenewed := func(signer Signer) bool {
		round, err := Next(Cluster{Nodes: c.nodes(), Controller: c.now, Signer: signer})
		require.NoError(t, err)
		return round.Hosts["w1"].change(KubeletConf).Issues()
	}

	assert.False(t, isRenewed(Signer{}), "the kubelet does that by itself")
	assert.True(t, isRenewed(Signer{Keyless: map[CA]*x509.Certificate{ClusterCA: c.cas[ClusterCA].Cert}}))
}

func TestSettingsOfTheSignerThatCannotBeMeant(t *testing.T) {
	w := newKubeCluster(t, kubeDay)
	ca := string(w.cp1.Observed.Authorities[ClusterCA].Cert.Certs.PEM())
	for words, certs := range map[string]map[string]string{
		"needs an outside signer and the certificate": nil,
		"not a path":       {"ca": "/etc/pki/company.pem"},
		"no such CA":       {"kube-ca": ca},
		"for two purposes": {"ca": ca, "front-proxy-ca": ca},
	} {
		_, err := NewSigner(true, "leaves", certs, w.now)
		require.ErrorContains(t, err, words)
	}
	_, err := NewSigner(false, "ca", map[string]string{"ca": ca}, w.now)
	require.ErrorContains(t, err, "no outside signer")
}
