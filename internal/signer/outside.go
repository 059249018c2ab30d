package signer

import (
	"cmp"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
)

// Choice is what a planner is told of the outside signer. The command itself may hold secrets, and stays on the controller.
type Choice struct {
	HasCommand bool `json:"has_sign_command"`
	HasDir     bool `json:"has_sign_dir"`
}

// IsSet refuses two signers at once. The prefix is that of the operator's variables.
func (c Choice) IsSet(prefix string) (bool, error) {
	if c.HasCommand && c.HasDir {
		return false, finding.Refuse(finding.BadInventory, "unset one of them", "both %[1]s_sign_command and %[1]s_sign_dir are set", prefix)
	}
	return c.HasCommand || c.HasDir, nil
}

// Outside is the signer that the operator has set: a command or a directory, both on the controller.
type Outside struct {
	Command string `json:"sign_command"`
	Dir     string `json:"sign_dir" validate:"omitempty,abspath"`
	Timeout int    `json:"sign_timeout" default:"60" validate:"min=1"`

	// WorkDir is the command's. KeepIn is where its answers wait until their hosts can be given them.
	WorkDir, KeepIn string
}

// Sign gives a host all that it has asked for, or nothing. It fails if the round cannot go on without those that get nothing.
func (s Outside) Sign(batch Batch, requests map[string]Request) (Signed, error) {
	if (s.Command == "") == (s.Dir == "") {
		return Signed{}, finding.Refuse(finding.BadInventory, "set one of the two", "an outside signer is either a sign_command or a sign_dir")
	}
	ask, limit := directory(s.Dir).ask, 1
	if s.Command != "" {
		ask, limit = (&command{Outside: s}).ask, callsAtOnce
	}
	answers := batch.answers(requests, limit, func(order Order) (pki.Certs, error) {
		request, err := order.checked()
		if err != nil {
			return nil, err
		}
		if certs := order.stillAnswered(order.Proof.Held, batch.Now); certs != nil {
			return certs, nil
		}
		return ask(order, request, batch.Now)
	})
	unserved, err := s.unserved(batch, answers)
	if err != nil {
		return Signed{}, err
	}
	answers = slices.DeleteFunc(answers, func(a answer) bool { return unserved[a.Host] != nil })
	signed := collect(answers, After(batch.Now))
	for host, cause := range unserved {
		signed.Deliveries[host] = Delivery{Refusal: cause}
	}
	for _, answer := range answers {
		_ = os.Remove(s.keptAt(answer.Order))
	}
	for _, fault := range shortcomings(answers) {
		signed.Warnings = append(signed.Warnings, errors.New(fault.String()))
	}
	return signed, nil
}

// shortcomings are what is wrong with the answers that are taken nonetheless.
func shortcomings(answers []answer) (faults []finding.Finding) {
	shortened := map[string][]string{}
	for _, a := range rules.Filter(answers, func(a answer) bool { return a.err == nil }) {
		if cert := a.certs.Leaf(); a.CutsShort(cert) && !a.Proof.Held.Has(cert) {
			dates := fmt.Sprintf("%s, not on %s", pki.Date(cert.NotAfter), pki.Date(a.Ends))
			shortened[dates] = append(shortened[dates], a.Label)
		}
		if a.Vouches && a.certs.Leaf().MaxPathLenZero {
			faults = append(faults, finding.New(finding.OutageNeeded, a.Label,
				"its path length is 0, so it cannot vouch for a successor, and the next rotation will need an outage"))
		}
	}
	for _, dates := range slices.Sorted(maps.Keys(shortened)) {
		faults = append(faults, finding.New(finding.LifeShortened, finding.Some(shortened[dates]),
			"the signer ends it on %s as was asked", dates))
	}
	return faults
}

// badRequest is a host's own fault. Its request never leaves the controller, and the other hosts go on.
type badRequest struct{ error }

var (
	errWaiting  = errors.New("waiting")
	errNotAsked = finding.Refuse(finding.SignerFailed, "see the other hosts' failures", "the signer had failed too often to be asked")
)

// checked returns the request in PEM, once it is seen to ask for what the order says and for nothing else.
func (o Order) checked() ([]byte, error) {
	_, err := o.key()
	if err == nil {
		err = pki.CheckRequest(o.Proof.CSR, o.Identity)
	}
	if err != nil {
		return nil, badRequest{err}
	}
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: o.Proof.CSR}), nil
}

// accept judges what a signer returned, in any order. It returns a leaf with the order's chain, or a CA with its issuers.
func (o Order) accept(certs pki.Certs, planned time.Time) (pki.Certs, error) {
	public, err := o.key()
	if err != nil {
		return nil, err
	}
	index := slices.IndexFunc(certs, pki.KeyIDOf(public).Fits)
	if index < 0 {
		return nil, errors.New("it is not for the key of the request")
	}
	cert, now := certs[index], After(planned)
	if o.Identity.IsCA {
		chain := rules.Lineage(cert, certs, now)
		return chain, o.JudgeCA(chain, o.Issuers, now)
	}
	if len(o.Issuers) == 0 || !pki.SignedBy(cert, o.Issuers[0]) {
		return nil, fmt.Errorf("it was signed by %q, which is not the CA that your *_certs_ca_cert names; it is wanted for %s",
			cert.Issuer, o.terms(planned))
	}
	if o.NoShorter && o.CutsShort(cert) {
		return nil, o.WrongLife(cert)
	}
	chain := slices.Concat(pki.Certs{cert}, o.Chain)
	return chain, o.Judge(chain, o.Issuers, now)
}

// After is the time by which to judge an outside signer's answer. It may not backdate, so the plan's time is too early.
func After(planned time.Time) time.Time {
	return slices.MaxFunc([]time.Time{planned, time.Now()}, time.Time.Compare)
}

// isSpent reports an answer to an earlier request: the certificate that is being replaced, or one that is due itself.
func (o Order) isSpent(certs pki.Certs, now time.Time) bool {
	public, _ := o.key()
	return slices.ContainsFunc(certs, func(cert *x509.Certificate) bool {
		return pki.KeyIDOf(public).Fits(cert) && (pki.Serial(cert) == o.Replaces || rules.NearEnd(cert, 0, now))
	})
}

// stillAnswered is what was kept from an earlier call, if that still answers the order.
func (o Order) stillAnswered(kept pki.Certs, now time.Time) pki.Certs {
	certs, err := o.accept(kept, now)
	if err != nil || o.isSpent(certs, now) {
		return nil
	}
	return certs
}

func (o Order) judge(answer []byte, now time.Time) (pki.Certs, error) {
	certs, err := pki.ParseCerts(answer)
	if what, convert := otherForm(answer); err != nil && what != "" {
		return nil, finding.Refuse(finding.BadDelivery, "pass it through `"+convert+"`, and run again",
			"refusing the signer's answer for %s: it holds no PEM certificate, but %s", o.Label, what)
	}
	if err == nil {
		certs, err = o.accept(certs, now)
	}
	if err != nil {
		return nil, finding.Refuse(finding.BadDelivery,
			"have the signer issue just what is asked, in PEM and under the right CA; if it has a life of its own, set that in the inventory",
			"refusing the signer's answer for %s: %v", o.Label, err)
	}
	return certs, nil
}

// unserved has the signer's failure for each host that gets nothing. With an error, no answer may be used yet.
func (s Outside) unserved(batch Batch, answers []answer) (_ map[string]*finding.Refusal, first error) {
	unserved, waiting := map[string]*finding.Refusal{}, rules.Filter(answers, func(a answer) bool { return errors.Is(a.err, errWaiting) })
	for _, answer := range answers {
		if _, isHosts := errors.AsType[badRequest](answer.err); isHosts || answer.err == nil || errors.Is(answer.err, errWaiting) {
			continue
		}
		refusal, isSigners := errors.AsType[*finding.Refusal](answer.err)
		if !isSigners {
			return nil, answer.err
		}
		unserved[answer.Host] = cmp.Or(unserved[answer.Host], refusal)
		if first == nil || errors.Is(first, errNotAsked) {
			first = refusal
		}
	}
	servesOthers := slices.ContainsFunc(answers, func(a answer) bool { return a.err == nil && unserved[a.Host] == nil })
	switch {
	case len(waiting) > 0:
		return nil, cmp.Or(first, s.waitFor(waiting, batch.Now))
	case batch.Divisible && servesOthers && unserved[batch.First] == nil:
		return unserved, nil
	default:
		return nil, first
	}
}

func (s Outside) waitFor(answers []answer, now time.Time) error {
	waiting := map[string][]string{}
	for _, answer := range answers {
		terms := answer.terms(now)
		waiting[terms] = append(waiting[terms], answer.Label+".csr")
	}
	// The most usual terms come last, so that their list may be cut short.
	kinds := slices.SortedFunc(maps.Keys(waiting), func(a, b string) int { return cmp.Or(len(waiting[a])-len(waiting[b]), cmp.Compare(a, b)) })
	groups := make([]string, len(kinds))
	for i, terms := range kinds {
		names := strings.Join(waiting[terms], ", ")
		if i == len(kinds)-1 {
			names = finding.Some(waiting[terms])
		}
		groups[i] = fmt.Sprintf("%s (%s)", names, terms)
	}
	return finding.Refuse(finding.Waiting,
		"have each NAME.csr signed, put the certificate in PEM beside it as NAME.crt, and run the same command again",
		"waiting for %d certificate(s) in %v: %s", len(answers), s.Dir, strings.Join(groups, "; "))
}

// terms is what a request cannot tell whoever signs it: for how long, and with which CA.
func (o Order) terms(now time.Time) string {
	if o.Identity.IsCA || len(o.Issuers) == 0 {
		return fmt.Sprintf("%d days", o.days(now))
	}
	return fmt.Sprintf("%d days under %q", o.days(now), o.Issuers[0].Subject)
}

// days is the life to ask for, which ends no later than the CA. It rounds down, so now must be the plan's time.
func (o Order) days(now time.Time) int64 { return max(1, o.hours(now)/24) }

func (o Order) hours(now time.Time) int64 { return max(1, (o.Ends.Unix()-now.Unix())/3600) }
