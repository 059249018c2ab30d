// Package job holds what every job has in common, whichever planner carries it out: what was asked for, how far a run
// has come, and the rules by which a job begins, resumes, is done or is refused. It does no I/O.
//
// To add a job:
//  1. Name it in Goal, and allow that in the plan module's option "goal".
//  2. Write its runbook in the planner, as steps that each return a round while they have work. Start with CheckAllAnswer if no
//     host may be left out. Progress.Again asks for another round.
//  3. If it retires something, add that to Record, and ask Goal.Decide whether to begin. Give each change to a key a Precondition.
//  4. Have the rehearsal play its new kinds of change. That gives it --check, and its refusals before the first write.
//  5. Add its cases to internal/jobtest, and a playbook that only names the goal. To join rotate_all.yml, add a Part and a play.
package job

import (
	"fmt"
	"slices"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/report/outcome"
)

// Goal is what the operator asked for, and what this run has done about it.
type Goal struct {
	// Name is converge, renew, rotate, recover or Encrypt. The link has two more: seed before kubeadm, and restart after Kubespray.
	Name string
	// Targets, From, Until and Regardless are the variable *_certs_rotate, and its _from, _until and _now.
	Targets    []string
	From       pki.Thumbprint
	Until      string
	Regardless bool
	// Part is set within rotate_all.yml. Record is then that job's, or nil where the run is to begin nothing.
	Part   Part
	Record *Record
	// JoinSecrets are the inventory's, for the record of a job that begins.
	JoinSecrets []string
	// Previous has the phase of each earlier round of this run.
	Previous []string
	// Absent are the cluster's hosts that have failed or are outside the limit.
	Absent []string
	// DryRun is check mode, in which no second round follows. Rehearsing is set for the rounds that are only imagined.
	DryRun, Rehearsing bool
}

// Encrypt is the goal of replacing the key for encryption at rest.
const Encrypt = "encrypt"

// RequestPhase is the round in which an outside signer is asked, before a job changes anything that is in use.
const RequestPhase = "request"

// MaxRounds bounds the rounds of one run, pauses included.
const MaxRounds = 60

// SetFrom reads the half's rotate_from, which only a rotation heeds. An unset shell variable must not pass for leave to begin one.
func (g *Goal) SetFrom(half Half, text string) error {
	if text == "" || g.Name != "rotate" {
		return nil
	}
	if err := g.From.UnmarshalText([]byte(text)); err != nil {
		return fmt.Errorf("%s_certs_rotate_from: %w", half, err)
	}
	return nil
}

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

// Includes is false for a phase of a rotation that comes after the one at which the run is to stop.
func (g Goal) Includes(phase string) bool {
	phases := []string{"stage", "trust", "reissue", "retire", "finish"}
	last := slices.Index(phases[:3], g.Until)
	return last < 0 || slices.Index(phases, phase) <= last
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
	// Rotating is set where the round is a phase of a rotation, so that its changes are no repairs.
	Rotating bool
	// Later is what the rehearsal saw the run's later rounds do.
	Later []outcome.Step
	// Record is what the next Part is to get.
	Record *Record
	// Undone is what stays wrong after the round. The rest can go ahead, but the run must then fail.
	Undone *finding.Refusal
}

// Fail adds to what is undone.
func (p *Progress) Fail(code finding.Code, message, hint string) {
	if p.Undone == nil {
		p.Undone = &finding.Refusal{Code: code, Message: message, Hint: hint}
		return
	}
	if p.Undone.Message += "\n" + message; code != p.Undone.Code {
		p.Undone.Hint += "\nhint: " + hint
	}
}

// Outlook is the round's part of the run's result. The caller counts the certificates.
func (p Progress) Outlook(half Half, now time.Time, goal Goal) *outcome.Plan {
	outlook := &outcome.Plan{Domain: string(half), Now: now, Rotating: p.Rotating, Undone: p.Undone}
	if goal.DryRun {
		outlook.Later = p.Later
	}
	return outlook
}
