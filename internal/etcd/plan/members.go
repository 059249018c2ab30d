package plan

import (
	"fmt"
	"slices"
	"strings"

	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

// unknownMembers are in a live member list, and can be none of the inventory's hosts.
func (c Cluster) unknownMembers() []string {
	var unknown []string
	for _, service := range []string{"etcd", "etcd-events"} {
		unclaimed := rules.Filter(c.view(service).Members, func(m state.Member) bool { return !c.claims(service, m) })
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
func (c Cluster) claims(service string, entry state.Member) bool {
	return slices.ContainsFunc(c.Members(), func(h Host) bool {
		if process := h.process(service); process != nil {
			return process.Is(entry)
		}
		names, second, _ := h.Vars.MemberNames(h.Report.Addresses)
		return state.Overlap(names.With(second), state.URLHosts(entry.PeerURLs))
	})
}

// process returns the report's own entry, or nil.
func (h Host) process(service string) *state.EtcdProcess {
	if index := slices.IndexFunc(h.Report.Processes, func(p state.EtcdProcess) bool { return p.Service == service }); index >= 0 {
		return &h.Report.Processes[index]
	}
	return nil
}

// view is the member list of whichever member sees the most others well.
func (c Cluster) view(service string) state.Membership {
	var best state.Membership
	well := func(m state.Membership) int {
		return len(rules.Filter(m.Members, func(e state.Member) bool { return m.Ailment(e) == "" }))
	}
	for _, member := range c.Members() {
		if process := member.process(service); process != nil && (len(best.Members) == 0 || well(process.Cluster) > well(best)) {
			best = process.Cluster
		}
	}
	return best
}
