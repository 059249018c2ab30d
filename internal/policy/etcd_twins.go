package policy

import (
	"slices"
)

// twins groups the hosts that have one directory on one machine.
func (c EtcdCluster) twins() [][]EtcdHost {
	var groups [][]EtcdHost
	index := map[string]int{}
	for _, host := range c.answered() {
		if place := host.Report.Place; place != "" {
			if _, seen := index[place]; !seen {
				index[place], groups = len(groups), append(groups, nil)
			}
			groups[index[place]] = append(groups[index[place]], host)
		}
	}
	return filter(groups, func(group []EtcdHost) bool { return len(group) > 1 })
}

// sharedFiles gives each twin the names of the files that belong to the others.
func (c EtcdCluster) sharedFiles() map[string][]string {
	shared := map[string][]string{}
	for _, twins := range c.twins() {
		for _, owner := range twins {
			for _, other := range filter(twins, func(h EtcdHost) bool { return h.Name != owner.Name }) {
				shared[other.Name] = append(shared[other.Name], owner.fileNames()...)
			}
		}
	}
	return shared
}

func (h EtcdHost) fileNames() []string {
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
