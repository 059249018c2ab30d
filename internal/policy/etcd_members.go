package policy

import (
	"fmt"
	"slices"
	"strings"
)

// unknownMembers are in a live member list, and can be none of the inventory's hosts.
func (c EtcdCluster) unknownMembers() []string {
	var unknown []string
	for _, service := range []string{"etcd", "etcd-events"} {
		unclaimed := filter(c.view(service).Members, func(m Member) bool { return !c.claims(service, m) })
		if len(unclaimed) <= len(c.absentMembers()) {
			continue
		}
		for _, member := range unclaimed {
			unknown = append(unknown, fmt.Sprintf("%s (%s)", member.Name, strings.Join(member.PeerURLs, ", ")))
		}
	}
	return unknown
}

// claims reports whether a member that answered is this entry. One that has been wiped is known by its address.
func (c EtcdCluster) claims(service string, entry Member) bool {
	return slices.ContainsFunc(c.Members(), func(h EtcdHost) bool {
		if process := h.process(service); process != nil {
			return process.is(entry)
		}
		names, second, _ := h.Vars.MemberNames(h.Report.Addresses)
		return overlap(names.With(second), URLHosts(entry.PeerURLs))
	})
}

func (p EtcdProcess) is(entry Member) bool {
	return p.Cluster.Self != 0 && p.Cluster.Self == entry.ID || overlap(p.PeerURLs, entry.PeerURLs)
}

// process returns the report's own entry, or nil.
func (h EtcdHost) process(service string) *EtcdProcess {
	if index := slices.IndexFunc(h.Report.Processes, func(p EtcdProcess) bool { return p.Service == service }); index >= 0 {
		return &h.Report.Processes[index]
	}
	return nil
}

// view is the member list of whichever member sees the most others well.
func (c EtcdCluster) view(service string) Membership {
	var best Membership
	well := func(m Membership) int {
		return len(filter(m.Members, func(e Member) bool { return m.Ailment(e) == "" }))
	}
	for _, member := range c.Members() {
		if process := member.process(service); process != nil && (len(best.Members) == 0 || well(process.Cluster) > well(best)) {
			best = process.Cluster
		}
	}
	return best
}
