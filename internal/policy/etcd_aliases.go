package policy

import (
	"maps"
	"path"
	"slices"
)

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
