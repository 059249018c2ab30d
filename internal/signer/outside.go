package signer

import (
	"cmp"
	"context"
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
func Outside(command, dir string, timeout time.Duration) (Signer, error) {
	switch {
	case (command == "") == (dir == ""):
		return nil, finding.Refuse(finding.BadInventory, "set one of the two", "an outside signer is either a sign_command or a sign_dir")
	case command != "":
		return Command{Line: command, Timeout: timeout}, nil
	default:
		return Dir(dir), nil
	}
}

// badRequest is a host's own fault. Its request never leaves the controller, and the other hosts go on.
type badRequest struct{ error }

var (
	errWaiting  = errors.New("waiting")
	errNotAsked = errors.New("not asked, since another call had failed")
)

// checked returns the request in PEM, once it is seen to ask for what the order says and for nothing else.
func (o Order) checked() ([]byte, error) {
	_, err := o.Key()
	if err == nil {
		err = pki.CheckRequest(o.Request.CSR, o.Identity)
	}
	if err != nil {
		return nil, badRequest{err}
	}
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: o.Request.CSR}), nil
}

// accept judges what a signer returned, in any order. It returns a leaf with the order's chain, or a CA with its issuers.
func (o Order) accept(certs pki.Certs, planned time.Time) (pki.Certs, error) {
	public, err := o.Key()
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
	public, _ := o.Key()
	return slices.ContainsFunc(certs, func(cert *x509.Certificate) bool {
		return pki.KeyIDOf(public).Fits(cert) && (pki.Serial(cert) == o.Replaces || plan.NearEnd(cert, 0, now))
	})
}

// held is what the host has kept from an earlier call, if that still answers the order.
func (o Order) held(now time.Time) pki.Certs {
	certs, err := o.accept(o.Request.Held, now)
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

// Failure says why none of an outside signer's answers may be used, or is nil. A bad request concerns only its own host.
func Failure(by Signer, now time.Time, orders []Order, answers []Answer) error {
	count, waiting := 0, map[string][]string{}
	for i, answer := range answers {
		_, isHosts := errors.AsType[badRequest](answer.Err)
		switch {
		case errors.Is(answer.Err, errWaiting):
			terms := orders[i].terms(now)
			count, waiting[terms] = count+1, append(waiting[terms], orders[i].Label+".csr")
		case answer.Err != nil && !isHosts && !errors.Is(answer.Err, errNotAsked):
			return answer.Err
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
		"waiting for %d certificate(s) in %v: %s", count, by, strings.Join(groups, "; "))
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

// askFor asks the signer only with a request that has passed its check, and only if the host holds no answer yet.
func askFor(ctx context.Context, now time.Time, order Order, ask func(request []byte) (pki.Certs, error)) (pki.Certs, error) {
	request, err := order.checked()
	if err != nil {
		return nil, err
	}
	if certs := order.held(now); certs != nil {
		return certs, nil
	}
	if ctx.Err() != nil {
		return nil, errNotAsked
	}
	return ask(request)
}
