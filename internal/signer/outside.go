package signer

import (
	"cmp"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/plan"
)

// Choice is what a planner is told of the outside signer. The command itself may hold secrets, and stays on the controller.
type Choice struct {
	HasCommand bool `json:"has_sign_command" default:"false" doc:"Whether a command is set as the outside signer."`
	HasDir     bool `json:"has_sign_dir" default:"false" doc:"Or a directory."`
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
	Command string `json:"sign_command" doc:"The outside signer's command. Neither it nor its output is ever returned."`
	Dir     string `json:"sign_dir" validate:"omitempty,abspath" doc:"Or the outside signer's directory."`
	Timeout int    `json:"sign_timeout" default:"60" validate:"min=1" doc:"Seconds for one call of the command."`
}

// Sign gives all that the batch asks for, or nothing. Only a bad request concerns its host alone.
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
		if certs := order.held(batch.Now); certs != nil {
			return certs, nil
		}
		return ask(order, request, batch.Now)
	})
	if err := s.failure(answers, batch.Now); err != nil {
		return Signed{}, err
	}
	signed := collect(answers, After(batch.Now))
	for _, answer := range answers {
		for _, fault := range answer.shortcomings() {
			signed.Warnings = append(signed.Warnings, errors.New(fault.String()))
		}
	}
	return signed, nil
}

// shortcomings are what is wrong with an intermediate that is taken nonetheless.
func (a answer) shortcomings() (faults []finding.Finding) {
	ca := a.certs.Leaf()
	if a.err != nil || !a.Identity.IsCA {
		return nil
	}
	if a.CutsShort(ca) {
		faults = finding.One(finding.LifeShortened, a.Label,
			"the signer ends it on %s, not on %s as the inventory asks", pki.Date(ca.NotAfter), pki.Date(a.Ends))
	}
	if ca.MaxPathLenZero && a.Vouches {
		faults = append(faults, finding.New(finding.OutageNeeded, a.Label,
			"its path length is 0, so it cannot vouch for a successor, and the next rotation will need an outage"))
	}
	return faults
}

// badRequest is a host's own fault. Its request never leaves the controller, and the other hosts go on.
type badRequest struct{ error }

var (
	errWaiting  = errors.New("waiting")
	errNotAsked = errors.New("not asked, since another call had failed")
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
		chain := plan.Lineage(cert, certs, now)
		return chain, o.JudgeCA(chain, o.Issuers, now)
	}
	if len(o.Issuers) == 0 || !pki.SignedBy(cert, o.Issuers[0]) {
		return nil, fmt.Errorf("it was signed by %q, which is not the CA that your *_certs_ca_cert names; it is wanted for %s",
			cert.Issuer, o.terms(planned))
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
		return pki.KeyIDOf(public).Fits(cert) && (pki.Serial(cert) == o.Replaces || plan.NearEnd(cert, 0, now))
	})
}

// held is what the host has kept from an earlier call, if that still answers the order.
func (o Order) held(now time.Time) pki.Certs {
	certs, err := o.accept(o.Proof.Held, now)
	if err != nil || o.isSpent(certs, now) {
		return nil
	}
	return certs
}

func (o Order) judge(answer []byte, now time.Time) (pki.Certs, error) {
	certs, err := pki.ParseCerts(answer)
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

// failure says why none of the answers may be used, or is nil.
func (s Outside) failure(answers []answer, now time.Time) error {
	count, waiting := 0, map[string][]string{}
	for _, answer := range answers {
		_, isHosts := errors.AsType[badRequest](answer.err)
		switch {
		case errors.Is(answer.err, errWaiting):
			terms := answer.terms(now)
			count, waiting[terms] = count+1, append(waiting[terms], answer.Label+".csr")
		case answer.err != nil && !isHosts && !errors.Is(answer.err, errNotAsked):
			return answer.err
		}
	}
	if count == 0 {
		return nil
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
		"waiting for %d certificate(s) in %v: %s", count, s.Dir, strings.Join(groups, "; "))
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
