package policy

import (
	"crypto/x509"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"clustercerts/internal/pki"
)

// Codes for the etcd directory as a whole.
const (
	CAMissing     Code = "ca_missing"
	CAOutdated    Code = "ca_outdated"
	CARetired     Code = "ca_retired"
	CAKeyMissing  Code = "ca_key_missing"
	RotationFiles Code = "rotation_files"
	AliasBroken   Code = "alias_broken"
	PluginStale   Code = "plugin_link_stale"
	ForeignFile   Code = "foreign_file"
	LinkChanges   Code = "link_target_changes"
	Leftover      Code = "leftover"
)

// EtcdChanges returns the steps that turn the directory into what is wanted, in the order to take them.
func EtcdChanges(want EtcdWanted, dir EtcdDir) []Change {
	aliases := aliasChanges(want, dir)
	changes := slices.Concat(modeChanges(dir), bundleChanges(want, dir), caKeyChanges(want, dir), leafChanges(want, dir))
	changes = slices.Concat(changes, linkedLeafChanges(want, dir, slices.Concat(changes, aliases)), aliases)
	changes = slices.Concat(changes, copyChanges(want, dir, changes), unstageChanges(want, dir))
	return slices.Concat(changes, pluginChanges(want, dir, changes), leftoverChanges(want, dir, changes))
}

func because(code Code, path, format string, args ...any) []Finding {
	return []Finding{found(code, path, format, args...)}
}

// modeChanges come first, because a replaced file inherits the mode.
func modeChanges(dir EtcdDir) []Change {
	var changes []Change
	check := func(name string, file File, secret bool) {
		if findings := CheckMode(file, secret); findings != nil {
			changes = append(changes, Change{Action: SetMode, Name: name, Mode: file.SafeMode(secret), Findings: findings})
		}
	}
	check(".", dir.Dir, false)
	for _, pair := range dir.pairs() {
		check(path.Base(pair.Cert.Path), pair.Cert.File, false)
		check(path.Base(pair.Key.Path), pair.Key.File, true)
	}
	return changes
}

func (d EtcdDir) pairs() []Pair {
	return []Pair{d.CA, d.Next, d.Leaves[MemberCert], d.Leaves[AdminCert], d.Leaves[NodeCert]}
}

// Bundle returns ca.pem as it should be, and why it differs.
func (w EtcdWanted) Bundle(file CertFile) (pki.Certs, []Finding) {
	ours, at := slices.Concat(w.Trust, w.Fresh, w.Distrust), w.path(CAFile)
	switch {
	case len(w.Trust) == 0:
		return file.Certs, nil
	case !slices.ContainsFunc(file.Certs, ours.HasCA):
		fresh := slices.Concat(w.Trust, w.Fresh).Unique()
		return fresh, because(CAMissing, at, "it lacks the cluster's CA")
	}
	var findings []Finding
	if file.Problem != "" {
		findings = because(Unreadable, at, "etcd could not load it: %s", file.Problem)
	}
	for _, ca := range w.Trust {
		if !file.Certs.HasCA(ca) {
			findings = append(findings, found(CAMissing, at, "it lacks the CA %s", shortID(ca)))
		} else if !file.Certs.Has(ca) {
			findings = append(findings, found(CAOutdated, at, "the CA has been renewed until %s", pki.Date(ca.NotAfter)))
		}
	}
	// Ours come first, because Kubespray signs with the first certificate of the file.
	bundle := slices.Clone(w.Trust)
	for _, ca := range file.Certs {
		if w.Distrust.HasCA(ca) {
			findings = append(findings, found(CARetired, at, "it holds the retired CA %s", shortID(ca)))
		} else if !w.Trust.HasCA(ca) {
			bundle = append(bundle, ca)
		}
	}
	if findings == nil {
		return file.Certs, nil
	}
	return bundle, findings
}

// shortID is the start of a fingerprint, which is enough to tell CAs apart.
func shortID(ca *x509.Certificate) string { return pki.Fingerprint(ca)[:23] }

func bundleChanges(want EtcdWanted, dir EtcdDir) []Change {
	var changes []Change
	bundle, findings := want.Bundle(dir.CA.Cert)
	retires := func(certs pki.Certs) bool { return slices.ContainsFunc(certs, want.Distrust.HasCA) }
	// While ca.pem has the retired CA the store is written again, in case a run was killed before the rebuild.
	if store := dir.TrustStore; retires(store.Certs) || retires(dir.CA.Cert.Certs) && store.Certs.HasCA(want.Trust.Leaf()) {
		changes = append(changes, Change{
			Action: WriteTrustStore, Name: store.Path, Certs: bundle,
			Findings: because(CARetired, store.Path, "the system must stop trusting the retired CA"),
		})
	}
	if findings != nil {
		changes = append(changes, Change{Action: WriteCerts, Name: CAFile, Certs: bundle, Findings: findings})
	}
	stage := func(name string, wanted pki.Certs, file CertFile) {
		if len(wanted) > 0 && !file.Certs.Has(wanted[0]) {
			changes = append(changes, Change{
				Action: WriteCerts, Name: name, Certs: wanted,
				Findings: because(RotationFiles, want.path(name), "the rotation is not staged here"),
			})
		}
	}
	stage(NextCAFile, want.Next, dir.Next.Cert)
	stage(RetiringCAFile, want.Retiring, dir.Retiring)
	return changes
}

func caKeyChanges(want EtcdWanted, dir EtcdDir) []Change {
	var changes []Change
	place := func(name string, ca pki.Certs, key KeyFile) {
		if len(ca) > 0 && !key.ID.Fits(ca[0]) {
			changes = append(changes, Change{
				Action: PlaceCAKey, Name: name, Certs: ca,
				Findings: because(CAKeyMissing, want.path(name), "it does not hold the key of the CA %s", shortID(ca[0])),
			})
		}
	}
	if !want.Unstage || len(want.Next) > 0 {
		place(NextCAKeyFile, orInterrupted(want.Next, dir.Next), dir.Next.Key)
	}
	place(CAKeyFile, orInterrupted(want.KeyOf, dir.CA), dir.CA.Key)
	return changes
}

// orInterrupted finishes storing a CA even in a run that wants nothing of it, since its staged key may be the only copy.
func orInterrupted(wanted pki.Certs, ca Pair) pki.Certs {
	if len(wanted) > 0 || slices.ContainsFunc(ca.Cert.Certs, ca.Key.ID.Fits) {
		return wanted
	}
	return only(ca.Cert.Certs, ca.Staged.Fits)
}

func leafChanges(want EtcdWanted, dir EtcdDir) []Change {
	var changes []Change
	for _, kind := range Kinds {
		pair := dir.Leaves[kind]
		if pair.Interrupted() {
			changes = append(changes, Change{
				Action: CommitKey, Name: kind.KeyName(want.Host), Kind: kind,
				Findings: because(Interrupted, pair.Key.Path, "a run ended before the new key was in place"),
			})
		}
		leaf, wanted := want.Leaves[kind]
		if !wanted {
			continue
		}
		findings := CheckLeaf(leaf, pair, want.Issuers, want.Now)
		if kind == NodeCert {
			findings = append(findings, checkNodeIdentity(pair)...)
		}
		if want.Force && pair.Cert.Exists {
			findings = append(findings, found(Forced, pair.Cert.Path, "a refresh was asked for"))
		}
		if len(findings) > 0 {
			changes = append(changes, Change{
				Action: IssueLeaf, Name: kind.CertName(want.Host), Kind: kind, NewKey: want.needsNewKey(pair), Findings: findings,
			})
		}
	}
	return changes
}

// behind lists the names in the directory that a link leads through.
func (d EtcdDir) behind(name string) []string {
	var names []string
	for target, isLink := d.Links[name]; isLink && !slices.Contains(names, target); target, isLink = d.Links[target] {
		names = append(names, target)
	}
	return names
}

// linkedLeafChanges gives a pair files of its own, where it is a link to one that is about to change.
func linkedLeafChanges(want EtcdWanted, dir EtcdDir, others []Change) []Change {
	for _, kind := range Kinds {
		name, pair := kind.CertName(want.Host), dir.Leaves[kind]
		if _, wanted := want.Leaves[kind]; !wanted || want.Replaces(others, name) {
			continue
		}
		for _, target := range slices.Concat(dir.behind(name), dir.behind(kind.KeyName(want.Host))) {
			if want.Replaces(others, target) {
				change := Change{
					Action: IssueLeaf, Name: name, Kind: kind, NewKey: want.needsNewKey(pair),
					Findings: because(LinkChanges, pair.Cert.Path, "it or its key is a link to %s, which changes", target),
				}
				return append([]Change{change}, linkedLeafChanges(want, dir, append(others, change))...)
			}
		}
	}
	return nil
}

// CheckDelivered refuses a new leaf that the next run would reissue.
func (w EtcdWanted) CheckDelivered(kind Kind, leaf pki.Certs) error {
	file := File{Path: w.path(kind.CertName(w.Host)), Exists: true}
	pair := Pair{Cert: CertFile{File: file, Certs: leaf}, Key: KeyFile{File: file, ID: pki.KeyIDOf(leaf[0].PublicKey)}}
	findings := CheckLeaf(w.Leaves[kind], pair, w.Issuers, w.Now)
	if len(findings) == 0 {
		return nil
	}
	hint := "sign on a member with the same ca.pem, and give etcd_sign the same names and days as etcd_cert"
	if code := findings[0].Code; code == NotYetValid || code == Expired {
		hint = "set the clocks of this host and of the member that signed"
	}
	return Refuse(findings[0].Code, hint, "refusing to install the certificate delivered for %s: %s", file.Path, findings[0].Message)
}

// needsNewKey keeps the key where it can: then a renewal is one rename, and no handshake fails.
func (w EtcdWanted) needsNewKey(pair Pair) bool {
	changesIssuer := pair.Cert.Certs.Issuer(w.Issuers[:min(1, len(w.Issuers))]) == nil
	return w.Force || w.Rekey && changesIssuer || !pair.Interrupted() && (pair.Key.ID == "" || pair.Key.Link != "")
}

func aliasChanges(want EtcdWanted, dir EtcdDir) []Change {
	leaf, wanted := want.Leaves[NodeCert]
	if !wanted {
		return nil
	}
	var changes []Change
	for _, host := range slices.Sorted(maps.Keys(dir.Aliases)) {
		alias := dir.Aliases[host]
		usable := !want.Force && !want.Prune && alias.Cert.Link == "" && alias.Key.Link == "" &&
			len(CheckLeaf(leaf, alias, want.Issuers, want.Now)) == 0
		if usable {
			continue
		}
		link := func(file File, source string) {
			if name := path.Base(file.Path); dir.Links[name] != source {
				changes = append(changes, Change{
					Action: LinkAlias, Name: name, Source: source,
					Findings: because(AliasBroken, file.Path, "the API server may use it, so it must lead to this host's own pair"),
				})
			}
		}
		link(alias.Cert.File, NodeCert.CertName(want.Host))
		link(alias.Key.File, NodeCert.KeyName(want.Host))
	}
	return changes
}

// copyChanges also runs when a CA is retired, or Kubespray could hand its certificates out again.
func copyChanges(want EtcdWanted, dir EtcdDir, earlier []Change) []Change {
	var changes []Change
	var inUse []string
	for name := range dir.Links {
		isCopy := slices.ContainsFunc(dir.Copies, func(other Copy) bool { return slices.Contains(other.Files, name) })
		for _, through := range append([]string{name}, dir.behind(name)...) {
			if isCopy || want.Replaces(earlier, through) {
				break
			}
			inUse = append(inUse, through)
		}
	}
	for _, other := range dir.Copies {
		dead := len(want.Distrust) > 0 && (other.Issuer == "" || slices.ContainsFunc(want.Distrust, other.Issuer.Fits))
		if !want.Prune && !dead {
			continue
		}
		action := Remove
		if dead || slices.Contains(want.Known, other.Host) {
			action = Discard
		}
		for _, name := range other.Files {
			if slices.Contains(inUse, name) {
				continue
			}
			changes = append(changes, Change{Action: action, Name: name, Findings: because(ForeignFile, want.path(name), "it belongs to %s", other.Host)})
		}
	}
	return changes
}

// unstageChanges removes ca-next.pem last: while it exists, the next run knows to finish.
func unstageChanges(want EtcdWanted, dir EtcdDir) []Change {
	var changes []Change
	for _, file := range []File{dir.Next.Key.File, dir.Retiring.File, dir.Next.Cert.File} {
		if want.Unstage && file.Exists {
			changes = append(changes, Change{Action: Remove, Name: path.Base(file.Path), Findings: because(RotationFiles, file.Path, "the rotation is over")})
		}
	}
	return changes
}

// Replaces reports whether the changes give the name a new file.
func (w EtcdWanted) Replaces(changes []Change, name string) bool {
	return slices.ContainsFunc(changes, func(c Change) bool {
		return c.Action != SetMode && c.Name == name || c.NewKey && c.Kind.KeyName(w.Host) == name
	})
}

func pluginChanges(want EtcdWanted, dir EtcdDir, earlier []Change) []Change {
	var changes []Change
	for _, link := range dir.PluginLinks {
		if !link.Current || want.Replaces(earlier, link.Source) {
			changes = append(changes, Change{
				Action: LinkPlugin, Name: link.Path, Source: link.Source,
				Findings: because(PluginStale, link.Path, "it must follow %s", link.Source),
			})
		}
	}
	return changes
}

// leftoverChanges names no file that an earlier change consumes, so a plan reads the same before and after keys are staged.
func leftoverChanges(want EtcdWanted, dir EtcdDir, earlier []Change) []Change {
	var changes []Change
	for _, name := range dir.Leftovers {
		consumed := slices.ContainsFunc(earlier, func(c Change) bool {
			return c.Action == PlaceCAKey && (strings.HasSuffix(name, "-"+c.Name) || strings.HasSuffix(name, SealKeyFile)) ||
				(c.NewKey || c.Action == CommitKey) && strings.HasSuffix(name, "-"+c.Kind.KeyName(want.Host))
		})
		// A step that leaves the leaves alone must not undo the keys staged for the next.
		awaited := len(want.Leaves) == 0 &&
			slices.ContainsFunc(Kinds, func(kind Kind) bool { return strings.HasSuffix(name, "-"+kind.KeyName(want.Host)) })
		if !consumed && !awaited {
			changes = append(changes, Change{Action: Discard, Name: name, Findings: because(Leftover, want.path(name), "an interrupted run left it")})
		}
	}
	return changes
}

// BundleWarnings are about a ca.pem that a host, on its own, cannot mend. signer may be nil.
func BundleWarnings(file CertFile, signer *x509.Certificate, now time.Time) []Finding {
	var findings []Finding
	if file.Problem != "" {
		findings = because(Unreadable, file.Path, "etcd could not load it: %s; run etcd_certs.yml", file.Problem)
	}
	if signer != nil && NearEnd(signer, 0, now) {
		findings = append(findings, found(CAExpiring, file.Path, "the CA ends on %s, and no certificate can outlive it; run renew_etcd_ca.yml", pki.Date(signer.NotAfter)))
	}
	return findings
}

// SealKeyFile is the name under which a member stages the one-time key that a CA key is sealed to.
const SealKeyFile = "seal.key"
