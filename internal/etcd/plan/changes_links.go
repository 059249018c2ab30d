package plan

import (
	"crypto/x509"
	"slices"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/state"
)

// behind lists the names in the directory that a link leads through.
func (d Dir) behind(name string) []string {
	var names []string
	for target, isLink := d.Links[name]; isLink && !slices.Contains(names, target); target, isLink = d.Links[target] {
		names = append(names, target)
	}
	return names
}

// linkedLeafChanges gives a pair files of its own, where it is a link to one that is about to change.
func linkedLeafChanges(want Wanted, dir Dir, others []Change) []Change {
	for _, kind := range dir.kinds() {
		name, pair := kind.CertName(want.Host), dir.Leaves[kind]
		if _, wanted := want.Leaves[kind]; !wanted || want.Replaces(others, name) {
			continue
		}
		for _, target := range slices.Concat(dir.behind(name), dir.behind(kind.KeyName(want.Host))) {
			if want.Replaces(others, target) {
				change := Change{
					Action: IssueLeaf, Name: name, Kind: kind, NewKey: want.needsNewKey(pair),
					Findings: finding.One(finding.LinkChanges, pair.Cert.Path, "it or its key is a link to %s, which changes", target),
				}
				return append([]Change{change}, linkedLeafChanges(want, dir, append(others, change))...)
			}
		}
	}
	return nil
}

// linkedCAChanges does the same for the CA's files. They must come first, while the link still leads to their content.
func linkedCAChanges(want Wanted, dir Dir, others []Change) []Change {
	var changes []Change
	detach := func(action Action, name string, certs pki.Certs) {
		i := slices.IndexFunc(dir.behind(name), func(target string) bool { return want.Replaces(others, target) })
		if i < 0 || len(certs) == 0 || want.Replaces(others, name) {
			return
		}
		why := finding.One(finding.LinkChanges, want.path(name), "it is a link to %s, which changes", dir.behind(name)[i])
		changes = append(changes, Change{Action: action, Name: name, Certs: certs, Findings: why})
	}
	detach(WriteCerts, CAFile, dir.CA.Cert.Certs)
	detach(WriteCerts, NextCAFile, dir.Next.Cert.Certs)
	detach(WriteCerts, RetiringCAFile, dir.Retiring.Certs)
	detach(PlaceCAKey, CAKeyFile, ownersOfKey(dir.CA))
	detach(PlaceCAKey, NextCAKeyFile, ownersOfKey(dir.Next))
	return changes
}

func ownersOfKey(ca state.Pair) pki.Certs {
	return slices.DeleteFunc(slices.Clone(ca.Cert.Certs), func(cert *x509.Certificate) bool { return !ca.Key.ID.Fits(cert) })
}

// copyChanges also runs when a CA is retired, or Kubespray could hand its certificates out again.
func copyChanges(want Wanted, dir Dir, earlier []Change) []Change {
	var changes []Change
	inUse := slices.Clone(want.Shared)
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
		dead := want.Sweep && (other.Issuer == "" || slices.ContainsFunc(want.Distrust, other.Issuer.Fits))
		if !want.Prune && !dead {
			continue
		}
		for _, name := range other.Files {
			if slices.Contains(inUse, name) {
				continue
			}
			changes = append(changes, Change{
				Action: Remove, Name: name, Findings: finding.One(finding.ForeignFile, want.path(name), "it belongs to %s", other.Host),
			})
		}
	}
	return changes
}

func pluginChanges(want Wanted, dir Dir, earlier []Change) []Change {
	var changes []Change
	for _, link := range dir.PluginLinks {
		if !link.Current || want.Replaces(earlier, link.Source) {
			changes = append(changes, Change{
				Action: LinkPlugin, Name: link.Path, Source: link.Source,
				Findings: finding.One(finding.PluginStale, link.Path, "it must follow %s", link.Source),
			})
		}
	}
	return changes
}
