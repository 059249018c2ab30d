// Package simulation runs the planner against an imagined fleet, through seeded histories of jobs and faults.
//
// It has only tests. The fleet is written apart from the planner's own rehearsal, and carries out each change
// one by one, so that the two do not share a mistake. No certificate is signed, which makes a history cost milliseconds.
//
// A history mixes jobs, some killed or under --limit, with wiped, restored, stopped or absent hosts, wrong clocks and lost keys, and
// then follows the hints. It fails on an outage without consent, a refusal after a write (but for the cases in docs/proof.md), hints
// that reach no healthy cluster in eight runs, or a retired CA that is still trusted. A failure prints the -seed that repeats it.
package simulation
