package plan

import (
	"slices"

	"clustercerts/internal/rules"
)

// twins groups the hosts that have one directory on one machine.
func (c Cluster) twins() [][]Host {
	var groups [][]Host
	index := map[string]int{}
	for _, host := range c.answered() {
		if place := host.Report.Place; place != "" {
			if _, seen := index[place]; !seen {
				index[place], groups = len(groups), append(groups, nil)
			}
			groups[index[place]] = append(groups[index[place]], host)
		}
	}
	return rules.Filter(groups, func(group []Host) bool { return len(group) > 1 })
}

// sharedFiles gives each twin the names of the files that belong to the others.
func (c Cluster) sharedFiles() map[string][]string {
	shared := map[string][]string{}
	for _, twins := range c.twins() {
		for _, owner := range twins {
			for _, other := range rules.Filter(twins, func(h Host) bool { return h.Name != owner.Name }) {
				shared[other.Name] = append(shared[other.Name], owner.fileNames()...)
			}
		}
	}
	return shared
}

func (h Host) fileNames() []string {
	names := slices.Clone(h.Report.Referenced)
	for _, kind := range h.kinds() {
		names = append(names, kind.CertName(h.Name), kind.KeyName(h.Name))
	}
	for alias := range h.Report.Dir.Aliases {
		names = append(names, NodeCert.CertName(alias), NodeCert.KeyName(alias))
	}
	if h.Vars.IsMember() {
		names = append(names, SealKeyFile, CAKeyFile, NextCAKeyFile)
	}
	return names
}
