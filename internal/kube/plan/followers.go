package plan

import (
	"crypto/x509"
	"fmt"
	"maps"
	"path"
	"slices"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
)

// A follower is a file that a flag names in place of a CA's or the service accounts' own, and that holds a copy of theirs.
// In every round of a job, its entries that are the cluster's become what the host's own file holds. The others stay.

// followers are the placements that bring the host's into step. A key goes before its certificate, by which it is recognised.
func (s standing) followers(host Host) []Placement {
	var files []Placement
	want := func(file string, change func(*Material)) {
		i := slices.IndexFunc(files, func(p Placement) bool { return p.File == file })
		if held, exists := host.Material(file); !path.IsAbs(file) || !exists {
			return
		} else if i < 0 {
			i, files = len(files), append(files, Placement{File: file, Want: held})
		}
		change(&files[i].Want)
	}
	for _, n := range host.Named {
		switch flag := n.Flag(); flag.Part {
		case Signs:
			if key := host.Authorities[s.editionOf(host.material(n.Holds).Certs.Leaf(), flag)].Key.ID; key != "" {
				want(n.KeyHolds, func(m *Material) { m.Key = key })
			}
			fallthrough
		case AdmitsClients, VerifiesServers:
			want(n.Holds, func(m *Material) { m.Certs = s.followCAs(host, m.Certs, flag) })
		case SignsTokens, AdmitsTokens:
			want(n.Holds, func(m *Material) { s.followAccount(host, m) })
		}
	}
	return files
}

// editionOf says which of the cluster's CAs the certificate is or was, or "". The ledger does not tell, so the flag has to.
func (s standing) editionOf(cert *x509.Certificate, flag Flag) CA {
	for _, ca := range CAs {
		if m := s.moves(false)[ca]; pki.SameCA(cert, s.inUse(ca).Leaf()) || pki.SameCA(cert, m.from.Leaf()) || pki.SameCA(cert, m.to.Leaf()) {
			return ca
		}
	}
	if s.ledger.Retires(cert) {
		return flag.CA
	}
	return ""
}

func (s standing) followCAs(host Host, held pki.Certs, flag Flag) pki.Certs {
	for _, ca := range CAs {
		isOurs := func(cert *x509.Certificate) bool { return s.editionOf(cert, flag) == ca }
		held = swapped(held, isOurs, rules.Filter(host.Authorities[ca].Cert.Certs, isOurs))
	}
	return held
}

func (s standing) isAccountKey(key pki.KeyID) bool {
	began := s.record != nil && key == s.record.AccountKey
	return key != "" && (began || key == s.accountInUse() || key == s.nextAccount || s.ledger.RetiresKey(key))
}

func (s standing) followAccount(host Host, m *Material) {
	if own := host.material(AccountKeyFile).Key; s.isAccountKey(m.Key) && own != "" {
		m.Key = own
	}
	m.Public = swapped(m.Public, s.isAccountKey, rules.Filter(host.material(AccountPublicFile).Public, s.isAccountKey))
}

// swapped has the new entries where the first of ours was. A list with none of ours stays as it is.
func swapped[List ~[]Entry, Entry any](held List, isOurs func(Entry) bool, ours List) List {
	first := slices.IndexFunc(held, isOurs)
	if first < 0 || len(ours) == 0 {
		return held
	}
	return slices.Concat(held[:first], ours, slices.DeleteFunc(slices.Clone(held[first:]), isOurs))
}

// checkTheirFiles refuses a rotation that would have to change a file which is not the cluster's.
func (r rotation) checkTheirFiles() error {
	if r.back || r.standing.retiring() {
		return nil
	}
	for _, node := range r.Nodes {
		for _, n := range node.Observed.Named {
			if target, why, fix := r.inTheWay(*node.Observed, n); why != "" {
				return finding.Refuse(finding.TheirFile, fix+"; or run rotate_kube_ca.yml without "+target+" in kube_certs_rotate",
					"refusing to replace %s: %s on %s names %s, which %s", target, n, node.Name(), n.Path, why)
			}
		}
	}
	return nil
}

func (r rotation) inTheWay(host Host, n Named) (target, why, fix string) {
	held, part := host.material(n.Holds), n.Flag().Part
	isPublic := func(n Named) bool { return slices.ContainsFunc(host.material(n.Holds).Public, r.standing.isAccountKey) }
	switch {
	case r.account.from == "":
	case part == SignsTokens && !r.standing.isAccountKey(held.Key):
		return accountTarget, "is not " + AccountKeyFile + ", so tokens from before would still get in",
			"replace that key yourself, or point the flag at " + AccountKeyFile
	case part == AdmitsTokens && !slices.ContainsFunc(host.named(APIServer, AdmitsTokens), isPublic):
		return accountTarget, "is no list of public keys with the one in " + AccountPublicFile + ", so it cannot take the new beside the old",
			"point the flag at " + AccountPublicFile
	}
	if part.IsCredential() || !n.IsElsewhere() {
		return "", "", ""
	}
	for _, ca := range r.rotated() {
		old := r.moves[ca].from[:min(1, len(r.moves[ca].from))]
		others := rules.Filter(held.Certs, func(cert *x509.Certificate) bool { return r.standing.editionOf(cert, n.Flag()) != ca })
		switch hasIssuer := old.Issuer(others) != nil; {
		case hasIssuer && part == AdmitsClients:
			return TargetOf(ca), "holds the CA's issuer, through which old logins would still get in",
				"put " + CertFile(ca) + " there in place of its issuer"
		case hasIssuer && len(others) == len(held.Certs) && !r.Signer.Intermediates:
			return TargetOf(ca), "holds only the CA's issuer, and the new CA will not be under that", "add " + CertFile(ca) + " to that file"
		case part == Signs && others.Issuer(old) != nil:
			return TargetOf(ca), "is a CA under the old one, so all that it signs would be refused", "point the flag at " + CertFile(ca)
		}
	}
	return "", "", ""
}

// stillAdmitted names the CAs and token keys of the operator's on a control plane. A rotation leaves their holders in.
func (r rotation) stillAdmitted() []string {
	var warnings finding.Grouped
	for _, node := range r.controlPlanes {
		host := *node.Observed
		bundles := map[string]pki.Certs{}
		for _, pair := range host.Authorities {
			bundles[pair.Cert.Path] = pair.Cert.Certs
		}
		for _, n := range slices.Concat(host.named(APIServer, AdmitsClients, AdmitsTokens), host.named(KubeadmEtcd, AdmitsClients)) {
			if n.IsElsewhere() {
				bundles[n.Path] = host.material(n.Holds).Certs
			}
			if others := slices.DeleteFunc(slices.Clone(host.material(n.Holds).tokenKeys()), r.standing.isAccountKey); len(others) > 0 {
				warnings.Add(node.Name(), "%s", finding.New(finding.TheirFile, n.Path,
					"%s names it, and tokens from its other keys still get in; remove those unless you need them", n))
			}
		}
		for _, file := range slices.Sorted(maps.Keys(bundles)) {
			if others := r.theirCAs(bundles[file]); others != "" {
				warnings.Add(node.Name(), "%s", finding.New(finding.CAExtra, file,
					"it also holds the CA %s, whose clients still get in; remove it unless you need it", others))
			}
		}
	}
	return warnings.Lines()
}

func (r rotation) theirCAs(held pki.Certs) string {
	var names []string
	for _, cert := range rules.Filter(held, func(cert *x509.Certificate) bool { return r.standing.editionOf(cert, Flag{}) == "" }) {
		names = append(names, fmt.Sprintf("%q", cert.Subject))
	}
	return finding.Some(names)
}
