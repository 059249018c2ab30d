package policy

import (
	"crypto/x509"
	"slices"
	"time"

	"clustercerts/internal/pki"
)

// planRenewal gives the CA new dates under the same key. Leaves stay as they are.
func planRenewal(c EtcdCluster, goal EtcdGoal) (EtcdPlan, error) {
	authority, err := c.caInUse()
	if err != nil {
		return EtcdPlan{}, err
	}
	if authority.Next != nil {
		return EtcdPlan{}, Refuse(RotationOpen, "finish it with rotate_etcd_ca.yml", "a rotation is under way")
	}
	w, err := c.wanter(authority)
	if err != nil {
		return EtcdPlan{}, err
	}
	ca, vars := authority.Signer, c.Members()[0].Vars
	switch {
	case goal.Renewed != nil:
		ca = goal.Renewed
	case pki.SameCA(goal.Own, ca) && goal.Own.NotAfter.After(ca.NotAfter):
		ca = goal.Own
	case NearEnd(ca, time.Duration(vars.RenewBefore), w.now) && Extends(ca, nil, vars.Validity(), w.now):
		return w.requestRenewal(ca, goal)
	}
	plan, err := c.loaded("renew", func(h EtcdHost) (EtcdWanted, error) { return w.trusting(h, ca), nil })
	plan.Again = plan.Pending()
	plan.Outline = []string{"The CA ends on " + pki.Date(ca.NotAfter) + ". It is renewed when etcd_certs_renew_before, or else a third of its life, is left."}
	if err == nil && !plan.Pending() {
		err = c.checkPlugins("renew", goal)
	}
	return plan, err
}

func (w wanter) requestRenewal(ca *x509.Certificate, goal EtcdGoal) (EtcdPlan, error) {
	if !pki.SignedBy(ca, ca) {
		return EtcdPlan{}, Refuse(CANotRenewable, "have its issuer renew it and set etcd_certs_ca_cert, or run rotate_etcd_ca.yml",
			"the CA is an intermediate, issued by %q", ca.Issuer)
	}
	if !slices.Contains(hostNames(w.holders(ca)), goal.Planner) {
		return EtcdPlan{}, Refuse(CAKeyLost, "restore ca-key.pem there, or run rotate_etcd_ca.yml, which does not need it",
			"cannot renew the CA: %s does not have its key", goal.Planner)
	}
	return EtcdPlan{NeedsCA: &CARequest{Renew: ca}}, nil
}
