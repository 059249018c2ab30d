package signer_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	mt "clustercerts/internal/moduletest"
	"clustercerts/internal/pki"
	"clustercerts/internal/plan"
	"clustercerts/internal/signer"
)

// order is for a kubelet. edit changes what its request asks for.
func order(t *testing.T, ca mt.Pair, name string, edit func(*pki.Identity)) signer.Order {
	identity := pki.Identity{
		CommonName: name, Organization: []string{"system:nodes"}, Names: pki.Names{name}, Usages: plan.Client, Validity: 90 * mt.Day,
	}
	asked := identity
	if edit != nil {
		edit(&asked)
	}
	key, err := pki.NewKey(pki.KeySpec{Type: "ecdsa"})
	require.NoError(t, err)
	csr, err := pki.NewRequestFor(key, asked)
	require.NoError(t, err)
	issue := plan.Issue{Identity: identity, Outside: true, Ends: time.Now().Add(identity.Validity)}
	return signer.Order{Label: name, Issue: issue, Issuers: pki.Certs{ca.Cert}, Request: signer.Request{CSR: csr}}
}

func TestARequestForMoreNeverLeavesAndFailsOnlyItself(t *testing.T) {
	dir := signer.Dir(filepath.Join(t.TempDir(), "out"))
	for _, edit := range []func(*pki.Identity){
		func(i *pki.Identity) { i.Organization = []string{"system:masters"} },
		func(i *pki.Identity) { i.Names = pki.Names{"w1", "kubernetes"} },
		func(i *pki.Identity) { i.Usages = plan.Peer },
		func(i *pki.Identity) { i.IsCA = true },
	} {
		orders := []signer.Order{order(t, mt.NewCA(), "w1", edit)}
		answers := dir.Sign(t.Context(), time.Now(), orders)
		require.ErrorContains(t, answers[0].Err, "does not ask for exactly")
		require.NoError(t, signer.Failure(dir, time.Now(), orders, answers))
		assert.NoDirExists(t, string(dir))
	}
}

func TestADroppedOrganisationIsNamed(t *testing.T) {
	ca, dir := mt.NewCA(), t.TempDir()
	ca.Save(t, dir, "ca")
	line := "cd " + dir + "; openssl x509 -req -copy_extensions copy -CA ca.pem -CAkey ca-key.pem -days 90 -subj /CN=$CERT_CN"
	answers := signer.Command{Line: line, Timeout: time.Minute}.Sign(t.Context(), time.Now(), []signer.Order{order(t, ca, "w1", nil)})
	assert.ErrorContains(t, answers[0].Err, `it is for "CN=w1", not for w1 in the groups ["system:nodes"]`)
}

func TestARefusalNamesTheLifeThatWasAskedForHoweverLateTheAnswer(t *testing.T) {
	dir, planned, asked := t.TempDir(), time.Now().Add(-time.Hour), order(t, mt.NewCA(), "w1", nil)
	asked.Ends = planned.Add(asked.Identity.Validity)
	mt.NewCA().Intermediate("another").Save(t, dir, "ca")
	line := "cd " + dir + "; openssl x509 -req -copy_extensions copy -CA ca.pem -CAkey ca-key.pem -days $CERT_DAYS"

	answers := signer.Command{Line: line, Timeout: time.Minute}.Sign(t.Context(), planned, []signer.Order{asked})

	assert.ErrorContains(t, answers[0].Err, "it is wanted for 90 days under")
}

func TestFiveHundredCallsOverlapAndNoneRepeats(t *testing.T) {
	ca, dir, now := mt.NewCA(), t.TempDir(), time.Now()
	var orders []signer.Order
	for i := range 500 {
		orders = append(orders, order(t, ca, fmt.Sprint("w", i), nil))
	}
	for i, answer := range (signer.CA{Cert: ca.Cert, Key: ca.Key}).Sign(t.Context(), now, orders) {
		require.NoError(t, os.WriteFile(filepath.Join(dir, orders[i].Label), answer.Certs.PEM(), 0o600))
	}
	// The first call ends only once the last has begun.
	line := "cd " + dir + `; echo $CERT_NAME >>calls
		[ $CERT_NAME != w0 ] || until grep -qx w499 calls; do sleep 0.2; done
		while read -r line; do echo "$line"; done <$CERT_NAME`

	for _, answer := range (signer.Command{Line: line, Timeout: 5 * time.Minute}).Sign(t.Context(), now, orders) {
		require.NoError(t, answer.Err)
	}
	assert.Len(t, strings.Fields(string(mt.Read(t, dir+"/calls"))), 500)
}
