package plan

import (
	"crypto/x509"
	"slices"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
)

func planConverge(c Cluster, goal Goal) (Plan, error) {
	authority, err := c.FindCA()
	// With no key to store, a new cluster's ca.pem is written together with its first certificates.
	if authority.Signer == nil && goal.Keyless {
		authority.Signer = goal.Own
	}
	ca := authority.Signer
	switch {
	case err != nil:
		return Plan{}, err
	case ca == nil:
		return Plan{NeedsCA: &CARequest{}}, nil
	case goal.Own != nil && !authority.cas().HasCA(goal.Own):
		return Plan{}, finding.Refuse(finding.CADiffers, "run rotate_etcd_ca.yml to move to it, or unset etcd_certs_ca_cert",
			"etcd_certs_ca_cert is the CA %s, but the cluster uses %s", shortID(goal.Own), shortID(ca))
	case pki.SameCA(goal.Own, ca) && !c.canSign(ca) && authority.Next == nil:
		return Plan{NeedsCA: &CARequest{KeyOnly: true}}, nil
	}
	if err := c.checkUsable(ca); err != nil {
		return Plan{}, err
	}
	w, err := c.wanter(authority)
	if err != nil {
		return Plan{}, err
	}
	plan, err := c.round("converge", w.ordinary(authority, goal.Last() != "converge"))
	if unready := w.unready(ca); len(unready) > 0 && plan.issues() && err == nil {
		// A leaf is live the moment it is written, so these members must load the CA first.
		if goal.Last() != "" || slices.ContainsFunc(unready, func(h Host) bool { return !h.InPlay || h.restartPolicy() == "never" }) {
			return plan, finding.Refuse(finding.CAUntrusted, "allow its restart: no --limit, -e etcd_certs_restart=drift, and not from scale.yml",
				"refusing to issue certificates: %s does not trust the cluster's CA yet", finding.Some(hostNames(unready)))
		}
		plan, err = w.trustFirst(authority)
	}
	if err == nil {
		err = c.checkAPIServers(plan, ca)
	}
	plan.addRestarts(c, Host.restartPolicy)
	// Nothing can be learnt of a member that hangs. It must not hold up the others, and fails the run at its end.
	hangs := func(r Restart) bool { return len(r.Predicted) == 0 && r.Host.process(r.Service).Hangs() }
	plan.Restarts = slices.DeleteFunc(plan.Restarts, hangs)
	plan.Warnings = append(plan.Warnings, c.CAFindings(authority)...)
	return plan, err
}

// unready are the members that serve the cluster, and would turn the CA's leaves away.
// One whose own pair is of no use serves nobody, and gets the CA and its leaves together.
func (w wanter) unready(ca *x509.Certificate) []Host {
	return rules.Filter(w.Members(), func(h Host) bool {
		lacks := h.main().Running && len(h.bundle()) > 0 && !h.bundle().HasCA(ca)
		return (lacks || h.rejects(ca)) && w.canRestart(h)
	})
}

func (w wanter) canRestart(member Host) bool {
	return member.Report.Dir.Leaves[MemberCert].Works(slices.Concat(w.known, rules.Filter(member.bundle(), w.ledger.Keeps)), w.now)
}

// trustFirst issues nothing, except to members that would otherwise be left with a pair that their ca.pem rejects.
func (w wanter) trustFirst(authority Authority) (Plan, error) {
	ordinary := w.ordinary(authority, false)
	plan, err := w.round("trust", func(h Host) (Wanted, error) {
		if h.Vars.IsMember() && !w.canRestart(h) {
			return ordinary(h)
		}
		return w.trusting(h, authority.Signer), nil
	})
	plan.Again = true
	return plan, err
}

// checkAPIServers refuses to move a member off a CA that is still in its ca.pem
// while an API server may have started before the cluster's CA was added to its own.
func (c Cluster) checkAPIServers(plan Plan, ca *x509.Certificate) error {
	stale := c.where(func(h Host) bool { return h.HasStaleAPIServer() && len(h.bundle()) > 1 })
	for _, order := range plan.Orders {
		issuer := order.Host.memberLeaf().Issuer(order.Host.bundle())
		// The CA that most members serve from is one that the API servers are using.
		if len(stale) > 0 && issuer != nil && c.ledger().Keeps(issuer) && c.signed(ca) <= c.signed(issuer) &&
			!order.Wanted.Issuers.HasCA(issuer) && order.Wanted.Replaces(order.Changes, MemberCert.CertName(order.Host.Name)) {
			return finding.Refuse(finding.CAUntrusted, "restart that API server, then run again",
				"refusing to move %s to the CA %s: the API server on %s started before its ca.pem changed", order.Host.Name, shortID(ca),
				finding.Some(hostNames(stale)))
		}
	}
	return nil
}
