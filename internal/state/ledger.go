package state

import (
	"crypto/x509"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"clustercerts/internal/pki"
)

// Ledger records the CAs that a cluster has retired. Without it, a host that comes back from an
// old backup could not be told from one that is right, and would bring its CA back with it.
//
// Each line of ca-retired.txt is "retired" or "reinstated", a time, and the first 16 bytes of the SHA-256 of the CA's subject and
// public key. The hosts' files are merged, and the latest line for a CA counts. Kubernetes' file also lists service account keys,
// fingerprints and key IDs. After rotate_all.yml etcd's file has a copy of those, each marked "kube:".
type Ledger map[pki.CAID]LedgerEntry

// LedgerEntry is the last word on one CA. Retired is false for one that the operator has asked for again.
type LedgerEntry struct {
	Retired bool
	At      time.Time
}

const ledgerHeader = "# CAs that this cluster has retired, so that no restored host brings one back. Keep this file.\n"

// ParseLedger reads lines such as "retired 2026-01-31T12:00:00Z 0a1b…", and passes over all others.
func ParseLedger(text string) Ledger {
	ledger := Ledger{}
	for line := range strings.Lines(text) {
		if fields := strings.Fields(line); len(fields) == 3 && (fields[0] == "retired" || fields[0] == "reinstated") {
			if at, err := time.Parse(time.RFC3339, fields[1]); err == nil {
				ledger[pki.CAID(fields[2])] = LedgerEntry{Retired: fields[0] == "retired", At: at}
			}
		}
	}
	return ledger
}

func (l Ledger) String() string {
	var text strings.Builder
	text.WriteString(ledgerHeader)
	for _, id := range slices.Sorted(maps.Keys(l)) {
		word := "reinstated"
		if l[id].Retired {
			word = "retired"
		}
		fmt.Fprintln(&text, word, l[id].At.UTC().Format(time.RFC3339), id)
	}
	return text.String()
}

// Retires reports whether the CA must be trusted nowhere.
func (l Ledger) Retires(ca *x509.Certificate) bool {
	return len(l) > 0 && ca != nil && l[pki.CAIDOf(ca)].Retired
}

// Keeps is the opposite of Retires.
func (l Ledger) Keeps(ca *x509.Certificate) bool { return !l.Retires(ca) }

// Merged has the later entry for each CA.
func (l Ledger) Merged(other Ledger) Ledger {
	all := Ledger{}
	maps.Copy(all, l)
	for id, entry := range other {
		if entry.At.After(all[id].At) {
			all[id] = entry
		}
	}
	return all
}

// Covers reports whether the other ledger has nothing to add.
func (l Ledger) Covers(other Ledger) bool { return maps.Equal(l.Merged(other), l) }

// Noting adds an entry where the ledger says otherwise. It is dated after the last one, whatever the clock says.
func (l Ledger) Noting(ca *x509.Certificate, retired bool, now time.Time) Ledger {
	if ca == nil {
		return l
	}
	return l.noting(pki.CAIDOf(ca), retired, now)
}

// RetiresKey is Retires for a key that has no certificate, such as the one that signs service accounts' tokens.
func (l Ledger) RetiresKey(key pki.KeyID) bool { return l[pki.CAID(key)].Retired }

// RetiringKey is Noting for such a key.
func (l Ledger) RetiringKey(key pki.KeyID, now time.Time) Ledger {
	return l.noting(pki.CAID(key), key != "", now)
}

func (l Ledger) noting(id pki.CAID, retired bool, now time.Time) Ledger {
	if l[id].Retired == retired {
		return l
	}
	at := slices.MaxFunc([]time.Time{now.Truncate(time.Second), l[id].At.Add(time.Second)}, time.Time.Compare)
	return l.Merged(Ledger{id: {Retired: retired, At: at}})
}

const thumbprintMark, keyIDMark = "fingerprint:", "keyid:"

// Retiring notes a CA as retired, with the fingerprints by which an operator knows it and the key ID by which its certificates do.
func (l Ledger) Retiring(ca *x509.Certificate, now time.Time) Ledger {
	if ca == nil {
		return l
	}
	l = l.Noting(ca, true, now)
	for _, thumbprint := range pki.Thumbprints(ca) {
		l = l.noting(pki.CAID(thumbprintMark+thumbprint), true, now)
	}
	return l.noting(pki.CAID(keyIDMark+hex.EncodeToString(ca.SubjectKeyId)), len(ca.SubjectKeyId) > 0, now)
}

// RetiresIssuerOf reports whether the certificate names such a CA as its issuer.
func (l Ledger) RetiresIssuerOf(cert *x509.Certificate) bool {
	return l[pki.CAID(keyIDMark+hex.EncodeToString(cert.AuthorityKeyId))].Retired
}

// Marked is the ledger as the other half keeps it. There no entry may pass for one of its own, even where both had one CA.
func (l Ledger) Marked(mark pki.CAID) Ledger {
	marked := Ledger{}
	for id, entry := range l {
		marked[mark+id] = entry
	}
	return marked
}

// RetiresThumbprint reports whether it names such a CA.
func (l Ledger) RetiresThumbprint(thumbprint pki.Thumbprint) bool {
	for id := range l {
		if strings.HasPrefix(string(id), thumbprintMark+string(thumbprint)) {
			return true
		}
	}
	return false
}
