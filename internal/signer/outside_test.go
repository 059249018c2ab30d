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

	"clustercerts/internal/finding"
	mt "clustercerts/internal/moduletest"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
	"clustercerts/internal/signer"
)

// order is for a kubelet. edit changes what its request asks for.
func order(t *testing.T, ca mt.Pair, name string, edit func(*pki.Identity)) signer.Order {
	identity := pki.Identity{
		CommonName: name, Organization: []string{"system:nodes"}, Names: pki.Names{name}, Usages: rules.Client, Validity: 90 * mt.Day,
	}
	asked := identity
	if edit != nil {
		edit(&asked)
	}
	key, err := pki.NewKey(pki.KeySpec{Type: "ecdsa"})
	require.NoError(t, err)
	csr, err := pki.NewRequestFor(key, asked)
	require.NoError(t, err)
	issue := rules.Issue{Identity: identity, Outside: true, Ends: time.Now().Add(identity.Validity)}
	return signer.Order{Host: name, Name: "login", Label: name, Issue: issue, Issuers: pki.Certs{ca.Cert}, Proof: signer.Proof{CSR: csr}}
}

// asking is the batch of the orders, and what their hosts send.
func asking(now time.Time, orders ...signer.Order) (signer.Batch, map[string]signer.Request) {
	requests := map[string]signer.Request{}
	for _, order := range orders {
		requests[order.Host] = signer.Request{Proofs: map[string]signer.Proof{order.Name: order.Proof}}
	}
	return signer.Batch{Now: now, Orders: orders}, requests
}

func command(line string) signer.Outside { return signer.Outside{Command: line, Timeout: 300} }

func TestARequestForMoreNeverLeavesAndFailsOnlyItself(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "out")
	for _, edit := range []func(*pki.Identity){
		func(i *pki.Identity) { i.Organization = []string{"system:masters"} },
		func(i *pki.Identity) { i.Names = pki.Names{"w1", "kubernetes"} },
		func(i *pki.Identity) { i.Usages = rules.Peer },
		func(i *pki.Identity) { i.IsCA = true },
	} {
		signed, err := signer.Outside{Dir: dir}.Sign(asking(time.Now(), order(t, mt.NewCA(), "w1", edit)))
		require.NoError(t, err)
		require.ErrorContains(t, signed.Warnings[0], "does not ask for exactly")
		assert.NoDirExists(t, dir)
	}
}

func TestADroppedOrganisationIsNamed(t *testing.T) {
	ca, dir := mt.NewCA(), t.TempDir()
	ca.Save(t, dir, "ca")
	line := "cd " + dir + "; openssl x509 -req -copy_extensions copy -CA ca.pem -CAkey ca-key.pem -days 90 -subj /CN=$CERT_CN"
	_, err := command(line).Sign(asking(time.Now(), order(t, ca, "w1", nil)))
	assert.ErrorContains(t, err, `it is for "CN=w1", not for w1 in the groups ["system:nodes"]`)
}

func TestARefusalNamesTheLifeThatWasAskedForHoweverLateTheAnswer(t *testing.T) {
	dir, planned, asked := t.TempDir(), time.Now().Add(-time.Hour), order(t, mt.NewCA(), "w1", nil)
	asked.Ends = planned.Add(asked.Identity.Validity)
	mt.NewCA().Intermediate("another").Save(t, dir, "ca")
	line := "cd " + dir + "; openssl x509 -req -copy_extensions copy -CA ca.pem -CAkey ca-key.pem -days $CERT_DAYS"

	_, err := command(line).Sign(asking(planned, asked))

	assert.ErrorContains(t, err, "it is wanted for 90 days under")
}

func TestFiveHundredCallsOverlapAndNoneRepeats(t *testing.T) {
	ca, dir, now := mt.NewCA(), t.TempDir(), time.Now()
	var orders []signer.Order
	for i := range 500 {
		orders = append(orders, order(t, ca, fmt.Sprint("w", i), nil))
	}
	ca.Save(t, dir, "ca")
	batch, requests := asking(now, orders...)
	batch.CAs, batch.KeyFiles = pki.Certs{ca.Cert}, []string{dir + "/ca-key.pem"}
	prepared, err := batch.Sign(requests)
	require.NoError(t, err)
	for host, delivery := range prepared.Deliveries {
		require.NoError(t, os.WriteFile(filepath.Join(dir, host), delivery.Certs["login"].PEM(), 0o600))
	}
	// The first call ends only once the last has begun.
	line := "cd " + dir + `; echo $CERT_NAME >>calls
		[ $CERT_NAME != w0 ] || until grep -qx w499 calls; do sleep 0.2; done
		while read -r line; do echo "$line"; done <$CERT_NAME`

	signed, err := command(line).Sign(asking(now, orders...))

	require.NoError(t, err)
	assert.Len(t, signed.Deliveries, 500)
	assert.Len(t, strings.Fields(string(mt.Read(t, dir+"/calls"))), 500)
}

// company is a command that notes each call, and then has openssl sign for so many days. It runs in the CA's directory.
func company(t *testing.T, before, days string) (signer.Outside, mt.Pair) {
	ca, by := mt.NewCA(), command("echo $CERT_NAME >>calls; "+before+
		"\nopenssl x509 -req -copy_extensions copy -CA ca.pem -CAkey ca-key.pem -set_serial $$ -days "+days)
	by.WorkDir, by.KeepIn = t.TempDir(), t.TempDir()
	ca.Save(t, by.WorkDir, "ca")
	return by, ca
}

func calls(t *testing.T, by signer.Outside) []string {
	return strings.Fields(mt.Shell(t, by.WorkDir, "cat calls; rm calls"))
}

func TestAFailedCallIsTriedAgain(t *testing.T) {
	t.Parallel()
	for _, failure := range []string{"exit 1", "exec echo '<html>503'", "exec echo '-----BEGIN CERTIFICATE-----'"} {
		by, ca := company(t, "! mkdir $CERT_NAME || "+failure, "90")

		signed, err := by.Sign(asking(time.Now(), order(t, ca, "w1", nil), order(t, ca, "w2", nil)))

		require.NoError(t, err)
		assert.Len(t, signed.Deliveries, 2)
		assert.ElementsMatch(t, []string{"w1", "w1", "w2", "w2"}, calls(t, by))
	}
}

func TestWhatWasSignedIsKeptUntilTheRestIsThere(t *testing.T) {
	t.Parallel()
	by, ca := company(t, "[ $CERT_NAME != w2 -o -e repaired ] || exit 1", "90")
	batch, requests := asking(time.Now(), order(t, ca, "w1", nil), order(t, ca, "w2", nil))
	_, err := by.Sign(batch, requests)
	require.ErrorContains(t, err, "failed for w2")
	require.ElementsMatch(t, []string{"w1", "w2", "w2", "w2"}, calls(t, by))

	mt.Write(t, by.WorkDir+"/repaired")
	signed, err := by.Sign(batch, requests)

	require.NoError(t, err)
	assert.Len(t, signed.Deliveries["w1"].Certs, 1)
	assert.Equal(t, []string{"w2"}, calls(t, by))
	assert.Empty(t, mt.Files(t, by.KeepIn))
}

func TestARenewalGoesOnWithoutAHostThatTheSignerFailsUnlessThatComesFirst(t *testing.T) {
	t.Parallel()
	by, ca := company(t, "[ $CERT_NAME != w2 ] || exit 0", "90")
	batch, requests := asking(time.Now(), order(t, ca, "w1", nil), order(t, ca, "w2", nil))
	batch.Divisible = true

	signed, err := by.Sign(batch, requests)
	require.NoError(t, err)
	assert.Len(t, signed.Deliveries["w1"].Certs, 1)
	assert.Equal(t, finding.BadDelivery, signed.Deliveries["w2"].Refusal.Code)

	batch.First = "w2"
	_, err = by.Sign(batch, requests)
	assert.ErrorContains(t, err, "answer for w2")
}

func TestADeadSignerIsNotCalledForEveryOrder(t *testing.T) {
	t.Parallel()
	by, ca := company(t, "exit 7", "90")
	var orders []signer.Order
	for i := range 200 {
		orders = append(orders, order(t, ca, fmt.Sprint("w", i), nil))
	}

	_, err := by.Sign(asking(time.Now(), orders...))

	require.ErrorContains(t, err, "exit status 7")
	assert.Less(t, len(calls(t, by)), 100)
}

func TestAShorterLifeIsTakenUnlessTheLongerWasAskedFor(t *testing.T) {
	by, ca := company(t, "", "30")
	asked := order(t, ca, "w1", nil)

	signed, err := by.Sign(asking(time.Now(), asked))
	require.NoError(t, err)
	assert.Len(t, signed.Deliveries["w1"].Certs, 1)
	require.ErrorContains(t, signed.Warnings[0], "life_shortened")

	asked.NoShorter = true
	_, err = by.Sign(asking(time.Now(), asked))
	assert.ErrorContains(t, err, "its life is 30 days, not 90 days")
}

func TestAnAnswerInAnotherFormIsTakenOnceItsHintIsFollowed(t *testing.T) {
	const bundle = "cat >answer; openssl crl2pkcs7 -nocrl -certfile answer -certfile ca.pem"
	for form, says := range map[string]string{
		"openssl x509 -outform DER":            "but DER",
		"openssl x509 -outform DER | base64":   "but bare base64",
		"iconv -t UTF-16":                      "but UTF-16",
		bundle:                                 "but PKCS #7",
		bundle + " -outform DER":               "but PKCS #7 in DER",
		bundle + " | sed s/PKCS7/CERTIFICATE/": "but PKCS #7",
	} {
		by, ca := company(t, "", "90 | { "+form+"; }")
		batch, requests := asking(time.Now(), order(t, ca, "w1", nil))
		_, err := by.Sign(batch, requests)
		require.ErrorContains(t, err, says)

		by.Command += " | " + strings.Split(err.Error(), "`")[1]
		_, err = by.Sign(batch, requests)
		require.NoError(t, err, form)
	}
}
