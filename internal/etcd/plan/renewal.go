package plan

import (
	"crypto/x509"
	"slices"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
)

// planRenewal gives the CA new dates under the same key. Leaves stay as they are.
func planRenewal(c Cluster, goal Goal) (Plan, error) {
	authority, err := c.caInUse(goal)
	if err != nil {
		return Plan{}, err
	}
	if authority.Next != nil {
		return Plan{}, stuck(finding.RotationOpen, "", "a rotation is under way")
	}
	w, err := c.wanter(authority)
	if err != nil {
		return Plan{}, err
	}
	ca := authority.Signer
	switch {
	case goal.Renewed != nil:
		ca = goal.Renewed
	case pki.SameCA(goal.Own, ca) && goal.Own.NotAfter.After(ca.NotAfter):
		ca = goal.Own
	case c.isDue(ca):
		return w.requestRenewal(ca, goal)
	}
	if plan, err := w.repair(authority); err != nil || plan.Pending() {
		return plan, err
	}
	plan, err := c.loaded("renew", func(h Host) (Wanted, error) { return w.trusting(h, ca), nil })
	plan.Again = plan.Pending()
	plan.Summary = []string{
		"The CA ends on " + pki.Date(ca.NotAfter) + ". It is due when a third of its life is left, or less than etcd_certs_renew_before.",
	}
	if err == nil && !plan.Pending() {
		err = c.checkPlugins("renew", goal)
	}
	return plan, err
}

// isDue is the one rule for the warning and for the renewal, so that the warning's advice always works.
func (c Cluster) isDue(ca *x509.Certificate) bool {
	vars, now := c.Members()[0].Vars, c.Now()
	return (rules.NearEnd(ca, 0, now) || rules.NearEnd(ca, time.Duration(vars.RenewBefore), now)) &&
		rules.Extends(ca, nil, vars.CAValidity(), now)
}

func (c Cluster) howToExtend(authority Authority) string {
	switch ca := authority.Signer; {
	case authority.Next != nil, !c.canSign(ca):
		return "run rotate_etcd_ca.yml"
	case !pki.SignedBy(ca, ca), c.signsOutside(ca):
		return "run renew_etcd_ca.yml, with etcd_certs_ca_cert set to its renewal or with an outside signer for the intermediate"
	default:
		return "run renew_etcd_ca.yml"
	}
}

func (w wanter) requestRenewal(ca *x509.Certificate, goal Goal) (Plan, error) {
	if goal.Keyless {
		return Plan{}, finding.Refuse(finding.CANotRenewable, "renew it there and set etcd_certs_ca_cert to that, or run rotate_etcd_ca.yml",
			"the CA's key is with the outside signer")
	}
	if !pki.SignedBy(ca, ca) && !goal.Outside {
		return Plan{}, finding.Refuse(finding.CANotRenewable, "have its issuer renew it and set etcd_certs_ca_cert, or run rotate_etcd_ca.yml",
			"the CA is an intermediate, issued by %q", ca.Issuer)
	}
	if len(w.holders(ca)) == 0 {
		return Plan{}, stuck(finding.CAKeyLost, "restore ca-key.pem on one member", "cannot renew the CA: no member has its key")
	}
	// The member that plans also renews, so it fetches the key first.
	if !slices.Contains(hostNames(w.holders(ca)), goal.Planner) {
		plan, err := w.round("repair", func(h Host) (Wanted, error) {
			want := w.base(h)
			if h.Vars.IsMember() {
				want.KeyOf = pki.Certs{ca}
			}
			return want, nil
		})
		plan.Again = true
		return plan, err
	}
	return Plan{NeedsCA: &CARequest{Renew: ca}}, nil
}
