package plan

import (
	"path"
	"slices"
	"strings"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/report/outcome"
	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

// Changes returns the steps that turn the directory into what is wanted, in the order to take them.
func Changes(want Wanted, dir Dir) []Change {
	if want.Hold {
		return leafChanges(want, dir)
	}
	aliases := aliasChanges(want, dir)
	changes := slices.Concat(ownerChanges(want, dir), modeChanges(dir),
		ledgerChanges(want, dir), bundleChanges(want, dir), caKeyChanges(want, dir), leafChanges(want, dir))
	changes = slices.Concat(changes, linkedLeafChanges(want, dir, slices.Concat(changes, aliases)), aliases)
	changes = slices.Concat(linkedCAChanges(want, dir, changes), changes)
	changes = slices.Concat(changes, copyChanges(want, dir, changes), unstageChanges(want, dir), spentKeyChanges(want, dir))
	changes = slices.Concat(changes, pluginChanges(want, dir, changes), leftoverChanges(want, dir, changes))
	for i := 0; want.Rotating && i < len(changes); i++ {
		changes[i].Findings = finding.InRotation(changes[i].Findings)
	}
	return changes
}

// Step is the change as a run's result has it, whether it was made or only rehearsed.
func (c Change) Step(want Wanted, before Dir) outcome.Step {
	action, subject := outcome.Changed, c.Name
	if c.Action == IssueLeaf {
		action = outcome.Issuing(before.Leaves[c.Kind].Leaf() != nil)
	}
	if !path.IsAbs(subject) {
		subject = want.path(c.Name)
	}
	return outcome.NewStep(want.Host, action, subject, c.Findings)
}

// modeChanges come first, because a replaced file inherits the mode.
func modeChanges(dir Dir) []Change {
	var changes []Change
	check := func(name string, file state.File, secret bool) {
		if findings := rules.CheckMode(file, secret); findings != nil {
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

func (d Dir) pairs() []state.Pair {
	pairs := []state.Pair{d.CA, d.Next}
	for _, kind := range d.kinds() {
		pairs = append(pairs, d.Leaves[kind])
	}
	return pairs
}

func leafChanges(want Wanted, dir Dir) []Change {
	var changes []Change
	for _, kind := range dir.kinds() {
		pair := dir.Leaves[kind]
		if pair.Interrupted() {
			changes = append(changes, Change{
				Action: CommitKey, Name: kind.KeyName(want.Host), Kind: kind,
				Findings: finding.One(finding.Interrupted, pair.Key.Path, "a run ended before the new key was in place"),
			})
		}
		leaf, wanted := want.Leaves[kind]
		if !wanted {
			continue
		}
		findings := rules.CheckLeaf(want.withMargin(leaf, pair), pair, want.Issuers, want.Now)
		if forbidden := pki.NamesOf(pair.Leaf()).ForbiddenBy(want.Issuers.Leaf()); len(forbidden) > 0 &&
			pair.Cert.Certs.Issuer(want.Issuers[:1]) != nil {
			findings = append(findings, finding.New(finding.ForbiddenNames, pair.Cert.Path, "its CA's name constraints forbid %s", forbidden))
		}
		switch {
		case kind.Role() != NodeCert:
		case kind == NodeCert && !want.KeepsUsers:
			findings = slices.Concat(findings, checkNodeIdentity(pair), checkOwnKey(want, dir))
		default:
			findings = append(findings, checkLoginKey(want, kind, pair, len(findings) > 0)...)
		}
		if want.Enforce {
			findings = append(findings, want.policy(kind).Check(pair.Cert)...)
		}
		if (want.Force || want.Redate) && pair.Cert.Exists {
			findings = append(findings, finding.New(finding.Forced, pair.Cert.Path, "a refresh was asked for"))
		}
		if len(findings) > 0 {
			change := Change{Action: IssueLeaf, Name: kind.CertName(want.Host), Kind: kind, Findings: findings}
			change.NewKey = want.needsNewKey(pair) || change.dropsSharedKey()
			changes = append(changes, change)
		}
	}
	return changes
}

// withMargin makes a stopgap due early. An outside signer may give no longer life, so its certificates keep their third.
func (w Wanted) withMargin(leaf rules.Leaf, pair state.Pair) rules.Leaf {
	if cert := pair.Leaf(); cert != nil && leaf.RenewBefore == 0 && !w.Outside && !rules.NearEnd(cert, 0, w.Now) {
		leaf.RenewBefore = rules.Margin(cert, leaf.Identity.Validity)
	}
	return leaf
}

// Issue is the certificate that an IssueLeaf change asks for, in place of the pair.
func (w Wanted) Issue(change Change, pair state.Pair) rules.Issue {
	leaf := w.Leaves[change.Kind]
	issue := rules.Issue{
		Identity: leaf.Identity, NewKey: w.Key, Holder: leaf.Holder, Chain: leaf.Chain, AsSigned: w.Standalone,
		Ends: pki.LeafEnd(w.Issuers.Leaf(), leaf.Identity.Validity, w.Now), Outside: w.Outside, NoLonger: w.Enforce,
	}
	if !change.NewKey {
		if issue.Keep = pair.Key.ID; pair.Interrupted() {
			issue.Keep = pair.Staged
		}
	}
	return issue
}

// CheckDelivered refuses a new leaf that the next run would reissue.
func (w Wanted) CheckDelivered(kind Kind, leaf pki.Certs) error {
	file := state.File{Path: w.path(kind.CertName(w.Host)), Exists: true}
	pair := state.Pair{Cert: state.CertFile{File: file, Certs: leaf}, Key: state.KeyFile{File: file, ID: pki.KeyIDOf(leaf[0].PublicKey)}}
	findings := rules.CheckLeaf(w.Leaves[kind], pair, w.Issuers, w.Now)
	if w.Enforce {
		findings = append(findings, w.policy(kind).Check(pair.Cert)...)
	}
	for _, usage := range w.Leaves[kind].Identity.Usages {
		if err := rules.Verify(leaf, w.Issuers, usage, w.Now); err != nil && len(findings) == 0 {
			return finding.Refuse(finding.WouldNotServe, "use a CA that allows this certificate",
				"refusing to install the certificate delivered for %s: %v", file.Path, err)
		}
	}
	if len(findings) == 0 {
		return nil
	}
	hint := "sign on a member with the same ca.pem, and give etcd_sign the same names and days as etcd_cert"
	if code := findings[0].Code; code == finding.NotYetValid || code == finding.Expired {
		hint = "set the clocks of this host and of the member that signed"
	} else if code == finding.RenewalDue && len(findings) == 1 {
		hint = "it would be due at once: lower etcd_certs_renew_before, or have it signed for longer"
	}
	return finding.Refuse(findings[0].Code, hint, "refusing to install the certificate delivered for %s: %s", file.Path, findings[0].Message)
}

func (w Wanted) policy(kind Kind) rules.Policy {
	return rules.Policy{Key: w.Key, Life: w.Leaves[kind].Identity.Validity}
}

// needsNewKey keeps the key where it can: then a renewal is one rename, and no handshake fails.
func (w Wanted) needsNewKey(pair state.Pair) bool {
	changesIssuer := pair.Cert.Certs.Issuer(w.Issuers[:min(1, len(w.Issuers))]) == nil
	unfit := pair.Key.ID == "" || pair.Key.Link != "" || slices.ContainsFunc(w.Issuers, pair.Key.ID.Fits)
	if w.Enforce && !(rules.Policy{Key: w.Key}).Keeps(pair) {
		return true
	}
	return w.Force || w.Rekey && changesIssuer || unfit && !pair.Interrupted()
}

// Replaces reports whether the changes give the name a new file.
func (w Wanted) Replaces(changes []Change, name string) bool {
	return slices.ContainsFunc(changes, func(c Change) bool {
		return c.Action != SetMode && c.Action != SetOwner && c.Name == name || c.NewKey && c.Kind.KeyName(w.Host) == name
	})
}

// leftoverChanges names no file that an earlier change consumes, so a plan reads the same before and after keys are staged.
func leftoverChanges(want Wanted, dir Dir, earlier []Change) []Change {
	var changes []Change
	for _, name := range dir.Leftovers {
		consumed := slices.ContainsFunc(earlier, func(c Change) bool {
			return c.Action == PlaceCAKey && (strings.HasSuffix(name, "-"+c.Name) || strings.HasSuffix(name, SealKeyFile)) ||
				c.Action == IssueLeaf && strings.HasSuffix(name, "-"+c.Name) ||
				(c.NewKey || c.Action == CommitKey) && strings.HasSuffix(name, "-"+c.Kind.KeyName(want.Host))
		})
		// A step that leaves the leaves alone must not undo the keys staged for the next.
		awaited := (len(want.Leaves) == 0 || want.Awaits) && slices.ContainsFunc(dir.kinds(), func(kind Kind) bool {
			return strings.HasSuffix(name, "-"+kind.KeyName(want.Host)) || strings.HasSuffix(name, "-"+kind.CertName(want.Host))
		})
		twins := slices.ContainsFunc(want.Shared, func(shared string) bool { return strings.HasSuffix(name, "-"+shared) })
		if !consumed && !awaited && !twins {
			changes = append(changes, Change{
				Action: Discard, Name: name, Findings: finding.One(finding.Leftover, want.path(name), "an interrupted run left it"),
			})
		}
	}
	return changes
}

// SealKeyFile is the name under which a member stages the one-time key that a CA key is sealed to.
const SealKeyFile = "seal.key"
