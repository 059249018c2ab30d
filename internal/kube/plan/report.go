package plan

import (
	"time"

	"clustercerts/internal/finding"
)

// report says each fault once, with the hosts that have it.
func (r *Round) report(cluster Cluster) {
	const toleratedSkew = 5 * time.Minute
	var hosts, warnings, remarks finding.Grouped
	skew := Skew(cluster.Nodes)
	for _, node := range cluster.Nodes {
		if node.Observed == nil {
			hosts.Add(node.Name(), "it did not answer, so its certificates are not renewed (%s): %s", finding.HostAbsent, node.Problem)
		} else if (node.Skew - skew).Abs() > toleratedSkew {
			hosts.Add(node.Name(), "its clock is more than five minutes from the cluster's, so new certificates may not be valid there (%s)",
				finding.ClockSkew)
		}
	}
	r.Warnings = hosts.Lines()
	for _, fault := range r.Findings {
		r.Warnings = append(r.Warnings, fault.String())
	}
	for _, note := range r.Notes {
		remarks.Add("control planes", "%s", note)
	}
	for _, node := range r.Targets {
		for _, fault := range r.Hosts[node.Name()].Warnings {
			warnings.Add(node.Name(), "%s", fault)
		}
		for _, note := range r.Hosts[node.Name()].Notes {
			remarks.Add(node.Name(), "%s", note)
			// Nothing is due on a host that was wiped, which must not read as if all were well.
			if note.Code == finding.NotJoined {
				warnings.Add(node.Name(), "%s (%s)", note.Message, note.Code)
			}
		}
	}
	r.Warnings, r.Remarks = append(r.Warnings, warnings.Lines()...), remarks.Lines()
}
