package outcome

import (
	"cmp"
	"fmt"
	"slices"

	"clustercerts/internal/finding"
)

// Remnant is something that rotate_all.yml leaves working for whoever had the old credentials.
type Remnant struct {
	Kind RemnantKind `json:"kind"`
	Name string      `json:"name"`
}

// RemnantKind is its sort.
type RemnantKind string

// The sorts.
const (
	Variable      RemnantKind = "variable"
	StaticTokens  RemnantKind = "static_tokens"
	Snapshot      RemnantKind = "snapshot"
	Certificate   RemnantKind = "certificate"
	RoleBinding   RemnantKind = "role_binding"
	PrivilegedPod RemnantKind = "privileged_pod"
)

var remnantLines = []struct {
	kind RemnantKind
	line string
}{
	{Variable, "%s in the inventory, as soon as Kubespray runs: change it first, and run this again"},
	{StaticTokens, "the static tokens in %s: replace them"},
	{Snapshot, "the old encryption key, on the snapshots %s and on any copied elsewhere"},
	{Certificate, "certificates requested since the job began, or still pending: %s"},
	{RoleBinding, "role bindings written since the job began: %s"},
	{PrivilegedPod, "privileged pods made since the job began: %s"},
}

func (r *Result) addRemnants(entries []Entry) {
	r.StillWorks = []Remnant{}
	for _, entry := range entries {
		r.StillWorks, r.SecondPass = append(r.StillWorks, entry.Event.StillWorks...), cmp.Or(r.SecondPass, entry.Event.SecondPass)
	}
	slices.SortFunc(r.StillWorks, func(a, b Remnant) int { return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name)) })
	r.StillWorks = slices.Compact(r.StillWorks)
}

// remnantLines are for a run that has come to the job's end.
func (r Result) remnantLines() []string {
	if r.SecondPass == "" && !slices.ContainsFunc(r.StillWorks, func(left Remnant) bool { return left.Kind == Snapshot }) {
		return nil
	}
	lines := []string{"What still works:"}
	for _, sort := range remnantLines {
		var names []string
		for _, remnant := range r.StillWorks {
			if remnant.Kind == sort.kind {
				names = append(names, remnant.Name)
			}
		}
		if len(names) > 0 {
			lines = append(lines, "  "+fmt.Sprintf(sort.line, finding.Some(names)))
		}
	}
	if r.SecondPass == "" {
		return lines
	}
	return append(lines,
		"  whatever the old logins read or made until the phase retire. They could read every Secret, and the new keys too",
		"If their holder may be hostile, remove what you do not know of the above. Then replace the keys again, now that they are out:",
		r.SecondPass)
}
