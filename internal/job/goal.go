// Package job holds what every job has in common, whichever planner carries it out: what was asked for, how far a run
// has come, and the rules by which a job begins, resumes, is done or is refused. It does no I/O.
package job

import (
	"slices"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
)

// Goal is what the operator asked for, and what this run has done about it.
type Goal struct {
	// Name is converge, renew, rotate, recover, or seed, which is the part of converge that comes before kubeadm.
	Name string
	// Targets, From, Until and Regardless are the variable *_certs_rotate, and its _from, _until and _now.
	Targets    []string
	From       pki.Thumbprint
	Until      string
	Regardless bool
	// Previous has the phase of each earlier round of this run.
	Previous []string
	// Absent are the cluster's hosts that have failed or are outside the limit.
	Absent []string
	// DryRun is check mode, in which no second round follows. Rehearsing is set for the rounds that are only imagined.
	DryRun, Rehearsing bool
}

// RequestPhase is the round in which an outside signer is asked, before a job changes anything that is in use.
const RequestPhase = "request"

// MaxRounds bounds the rounds of one run, pauses included.
const MaxRounds = 60

// ChangesCA reports a job on a CA, for which every host must answer.
func (g Goal) ChangesCA() bool { return g.Name == "renew" || g.Name == "rotate" }

// Asked reports that this run has had the round RequestPhase.
func (g Goal) Asked() bool { return slices.Contains(g.Previous, RequestPhase) }

// Last is the phase of this run's last round but that one, or "" before the first.
func (g Goal) Last() string {
	for _, phase := range slices.Backward(g.Previous) {
		if phase != RequestPhase {
			return phase
		}
	}
	return ""
}

// After is the goal for the round that follows one of this phase.
func (g Goal) After(phase string) Goal {
	g.Previous = slices.Concat(g.Previous, []string{phase})
	return g
}

// CheckEnds refuses a job that goes round in circles, or would.
func (g Goal) CheckEnds() error {
	switch {
	case len(g.Previous) < MaxRounds:
		return nil
	case g.Rehearsing:
		return finding.Refuse(finding.NotWorking, "run renew.yml --check, and mend what it warns of",
			"refusing to begin, because the job would never get past the phase %s", g.Last())
	default:
		return finding.Refuse(finding.NotWorking, "look for something that rewrites the files, or a clock that was set back",
			"the phase %s is still not complete after %d rounds", g.Last(), MaxRounds)
	}
}

// Progress is where a run stands after a round has been planned.
type Progress struct {
	// Phase is what the round is for, or what it waits for.
	Phase string
	// Again is set when the caller has to survey and ask once more, after Wait.
	Again bool
	Wait  time.Duration
	// Summary tells the operator what this round and the later ones do, or why there is none.
	Summary []string
	// Undone is what stays wrong after the round. The rest can go ahead, but the run must then fail.
	Undone *finding.Refusal
}
