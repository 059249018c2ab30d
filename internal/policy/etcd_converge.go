package policy

import (
	"crypto/x509"
	"slices"

	"clustercerts/internal/pki"
)

func planConverge(c EtcdCluster, goal EtcdGoal) (EtcdPlan, error) {
	authority, err := c.FindCA()
	ca := authority.Signer
	switch {
	case err != nil:
		return EtcdPlan{}, err
	case ca == nil:
		return EtcdPlan{NeedsCA: &CARequest{}}, nil
	case goal.Own != nil && !authority.cas().HasCA(goal.Own):
		return EtcdPlan{}, Refuse(CADiffers, "run rotate_etcd_ca.yml to move to it, or unset etcd_certs_ca_cert",
			"etcd_certs_ca_cert is the CA %s, but the cluster uses %s", shortID(goal.Own), shortID(ca))
	case pki.SameCA(goal.Own, ca) && len(c.holders(ca)) == 0 && authority.Next == nil:
		return EtcdPlan{NeedsCA: &CARequest{KeyOnly: true}}, nil
	}
	if err := c.checkUsable(ca); err != nil {
		return EtcdPlan{}, err
	}
	w, err := c.wanter(authority)
	if err != nil {
		return EtcdPlan{}, err
	}
	plan, err := c.round("converge", func(h EtcdHost) (EtcdWanted, error) { return w.ordinary(h, authority, goal.Previous == "") })
	if rejecting := c.rejecting(ca); len(rejecting) > 0 && plan.issues() {
		// A leaf is live the moment it is written, so these members must load the CA first.
		if goal.Previous != "" || slices.ContainsFunc(rejecting, func(h EtcdHost) bool { return !h.InPlay || h.restartPolicy() == "never" }) {
			return plan, Refuse(CAUntrusted, "let etcd_certs.yml restart it: no --limit, and etcd_certs_restart not never",
				"refusing to issue certificates: %s does not trust the cluster's CA yet", some(hostNames(rejecting)))
		}
		plan, err = c.round("converge", func(h EtcdHost) (EtcdWanted, error) { return w.trusting(h, ca), nil })
		plan.Again = true
	}
	if err == nil {
		err = c.checkAPIServers(plan, ca)
	}
	plan.addRestarts(c, EtcdHost.restartPolicy)
	plan.Warnings = append(plan.Warnings, c.CAFindings(authority)...)
	return plan, err
}

// checkAPIServers refuses to move a member off a CA that is still in its ca.pem
// while an API server may have started before the cluster's CA was added to its own.
func (c EtcdCluster) checkAPIServers(plan EtcdPlan, ca *x509.Certificate) error {
	stale := c.where(func(h EtcdHost) bool { return h.HasStaleAPIServer() && len(h.bundle()) > 1 })
	for _, order := range plan.Orders {
		issuer := order.Host.memberLeaf().Issuer(order.Host.bundle())
		// The CA that most members serve from is one that the API servers are using.
		if len(stale) > 0 && issuer != nil && c.signed(ca) <= c.signed(issuer) && !order.Wanted.Issuers.HasCA(issuer) && order.Wanted.Replaces(order.Changes, MemberCert.CertName(order.Host.Name)) {
			return Refuse(CAUntrusted, "restart that API server, then run again",
				"refusing to move %s to the CA %s: the API server on %s started before its ca.pem changed", order.Host.Name, shortID(ca), some(hostNames(stale)))
		}
	}
	return nil
}
