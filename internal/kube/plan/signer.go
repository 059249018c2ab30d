package plan

import (
	"crypto/x509"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
)

// Signer is the operator's outside signer. Its zero value is none.
type Signer struct {
	// Intermediates is set when it signs the cluster's CAs. They must then be under one of Roots, if there are any.
	Intermediates bool
	Roots         pki.Certs
	// Keyless has the CAs of its own with which it signs every leaf.
	Keyless map[CA]*x509.Certificate
}

// NewSigner reads kube_certs_signs and kube_certs_ca_cert, which is by the names in kube_certs_rotate.
func NewSigner(isSet bool, signs string, caCerts map[string]string, now time.Time) (Signer, error) {
	switch {
	case signs == "leaves" && (!isSet || len(caCerts) == 0):
		return Signer{}, finding.Refuse(finding.BadInventory, "set kube_certs_ca_cert, and kube_certs_sign_command or kube_certs_sign_dir",
			"kube_certs_signs is leaves, which needs an outside signer and the certificate of its CA")
	case !isSet && len(caCerts) > 0:
		return Signer{}, finding.Refuse(finding.BadInventory, "set kube_certs_sign_command or kube_certs_sign_dir, or unset it",
			"kube_certs_ca_cert is set, but no outside signer is")
	}
	s := Signer{Intermediates: isSet && signs != "leaves", Keyless: map[CA]*x509.Certificate{}}
	for _, target := range slices.Sorted(maps.Keys(caCerts)) {
		if err := s.add(target, caCerts[target], now); err != nil {
			return Signer{}, finding.Refuse(finding.BadInventory,
				"it holds PEM text, not a path: use lookup('file', ...). For several CAs, it is a dictionary of ca, front-proxy-ca and etcd-ca",
				"cannot use kube_certs_ca_cert for %s: %v", target, err)
		}
	}
	return s, nil
}

func (s *Signer) add(target, text string, now time.Time) error {
	index := slices.IndexFunc(CAs, func(ca CA) bool { return TargetOf(ca) == target })
	if index < 0 {
		return errors.New("Kubernetes has no such CA") //nolint:staticcheck // A name.
	}
	chain, err := pki.ParseCerts([]byte(text))
	if err != nil || s.Intermediates {
		s.Roots = append(s.Roots, chain...)
		return err
	}
	ca, err := pki.IssuingCA(chain)
	if err != nil {
		return err
	}
	if pki.Certs(slices.Collect(maps.Values(s.Keyless))).HasCA(ca) {
		return errors.New("it is named for two purposes, so the clients of one would get in at the other")
	}
	s.Keyless[CAs[index]] = ca
	return pki.CheckCA(ca, now)
}

func (s Signer) signsLeavesOf(ca CA, cert *x509.Certificate) bool {
	return pki.SameCA(s.Keyless[ca], cert)
}

// intermediate is the placement that asks for a CA. With renews, the new certificate is for that one's name and key.
func (s Signer) intermediate(node Node, file string, recipe Recipe, renews *x509.Certificate, now time.Time) Placement {
	issue := Issue{CA: recipe.CA, Issuers: s.Roots}
	issue.Identity = pki.Identity{CommonName: "kubernetes-" + TargetOf(recipe.CA), Validity: recipe.Validity, IsCA: true}
	issue.Outside, issue.NewKey, issue.Ends = true, node.Variables.KeySpec(), pki.LeafEnd(nil, recipe.Validity, now)
	if renews != nil {
		issue.Identity.CommonName, issue.Identity.RawSubject = renews.Subject.CommonName, renews.RawSubject
		issue.Keep, issue.Replaces = pki.KeyIDOf(renews.PublicKey), pki.Serial(renews)
	}
	issue.Description = "the CA, from the outside signer\n"
	return Placement{File: file, Make: &recipe, issue: &issue}
}

// unused says where the cluster is not yet what the signer was set for.
func (s Signer) unused(authorities map[CA]Authority) []finding.Finding {
	var findings []finding.Finding
	for _, ca := range rules.Filter(CAs, func(ca CA) bool { return authorities[ca].Cert != nil }) {
		if own := authorities[ca]; s.Intermediates && rules.IsRoot(own.Cert) || s.Keyless[ca] != nil && !own.Outside {
			findings = append(findings, finding.New(finding.SignerUnused, CertFile(ca),
				"it is not from the outside signer; run rotate_kube_ca.yml to move"))
		}
	}
	return findings
}

// checkKeyless refuses to move to a CA of the signer's that would not work, or would shut nobody out.
func (r rotation) checkKeyless() error {
	if r.back || r.standing.retiring() {
		return nil
	}
	for _, ca := range rules.Filter(r.rotated(), func(ca CA) bool { return r.Signer.Keyless[ca] != nil }) {
		switch target := r.Signer.Keyless[ca]; {
		case pki.SameCA(target, r.moves[ca].from.Leaf()), r.standing.ledger.Retires(target):
			return finding.Refuse(finding.BadInventory, "name a new CA there, or leave "+TargetOf(ca)+" out of kube_certs_rotate",
				"refusing to replace %s: kube_certs_ca_cert names the CA in use, or one that was retired", CertFile(ca))
		case len(r.moves[ca].to) > 0 && !pki.SameCA(target, r.moves[ca].to.Leaf()):
			return finding.Refuse(finding.CADiffers, "correct the variable, or set kube_certs_rotate_until=rollback",
				"a rotation is under way to another %s than kube_certs_ca_cert names", CertFile(ca))
		}
	}
	if r.Signer.Keyless[ClusterCA] == nil || len(r.moves[ClusterCA].from) == 0 {
		return nil
	}
	for _, node := range r.controlPlanes {
		for _, n := range node.Observed.named(ControllerManager, Signs) {
			if pki.SameCA(node.Observed.material(n.Holds).Certs.Leaf(), r.moves[ClusterCA].from.Leaf()) {
				return finding.Refuse(finding.WouldNotStart,
					"on each control plane in turn, empty the values of --"+n.Option+" and --"+n.Flag().KeyName+" in "+
						strings.Join(node.Observed.Components[ControllerManager].Manifests, " and ")+
						", and leave no backup in that directory. Kubelets then get their logins from our playbooks alone",
					"refusing to give up ca.key: the controller manager on %s reads it, and would not start again", node.Name())
			}
		}
	}
	return nil
}

// rootWarnings are for the start of a move to a root, which may have other clients.
func (s Signer) rootWarnings() []string {
	var warnings []string
	for _, ca := range rules.Filter(CAs, func(ca CA) bool { return s.Keyless[ca] != nil && rules.IsRoot(s.Keyless[ca]) }) {
		warnings = append(warnings, finding.New(finding.RootAsClientCA, "kube_certs_ca_cert",
			"%q is a root, so every client under it will be let in; unless it serves this cluster alone, use an intermediate",
			s.Keyless[ca].Subject).String())
	}
	return warnings
}
