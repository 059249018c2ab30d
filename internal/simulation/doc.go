// Package simulation runs the planner against an imagined fleet, through seeded histories of jobs and faults.
//
// It has only tests. The fleet is written apart from the planner's own rehearsal, and carries out each change
// one by one, so that the two do not share a mistake. No certificate is signed, which makes a history cost milliseconds.
package simulation
