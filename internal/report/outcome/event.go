// Package outcome turns what the tasks of a run did into its closing lines and its result file. It does no I/O.
//
// A module describes its own part in an Event. The action plugin keeps the events of a run, and cert_summary adds them up.
package outcome

import (
	"crypto/x509"
	"fmt"
	"time"

	"clustercerts/internal/finding"
)

// Action is what was done to a file or a program.
type Action string

// The actions.
const (
	Issued    Action = "issued"
	Renewed   Action = "renewed"
	Changed   Action = "changed"
	Restarted Action = "restarted"
)

// Event is one module's part of a run. In check mode it is what the module would have done.
type Event struct {
	Steps []Step `json:",omitempty"`
	// Refused are the old credentials that were tried, and did not get in.
	Refused []Refusal `json:",omitempty"`
	// StillWorks is what those credentials may have left, and SecondPass the command that replaces the keys again.
	StillWorks []Remnant `json:",omitempty"`
	SecondPass string    `json:",omitempty"`
	// Connections were made with the files as they ended up.
	Connections int `json:",omitempty"`
	// Evicted counts pods. A step for each would not fit into a task's reply.
	Evicted int `json:",omitempty"`
	// Dependents are from a planner, also where it stops for them.
	Dependents []Dependent `json:",omitempty"`
	// Plan is set by a module that decides for the cluster.
	Plan *Plan `json:",omitempty"`
	// Audit is set by the audit.
	Audit *Audit `json:",omitempty"`
}

// Step is one change. Its subject is a file's path or a program's name.
type Step struct {
	Host    string       `json:"host"`
	Action  Action       `json:"action"`
	Subject string       `json:"subject"`
	Reason  finding.Code `json:"reason"`
}

// NewStep has the first of its reasons.
func NewStep(host string, action Action, subject string, reasons []finding.Finding) Step {
	step := Step{Host: host, Action: action, Subject: subject}
	if len(reasons) > 0 {
		step.Reason = reasons[0].Code
	}
	return step
}

// Dependent is something that a rotation leaves to the operator to move.
type Dependent struct {
	Who     string `json:"who"`
	Why     string `json:"why"`
	Command string `json:"command"`
}

// Refusal is one server's answer to one old credential.
type Refusal struct {
	Host       string `json:"host"`
	Server     string `json:"server"`
	Credential string `json:"credential"`
}

// Add records a step. The summary fills in the host.
func (e *Event) Add(action Action, subject string, reasons []finding.Finding) {
	e.Steps = append(e.Steps, NewStep("", action, subject, reasons))
}

// Restarted records a restart.
func (e *Event) Restarted(program string, reasons []finding.Finding) {
	e.Add(Restarted, program, reasons)
}

// Issuing is Renewed where there was a certificate before.
func Issuing(replaces bool) Action {
	if replaces {
		return Renewed
	}
	return Issued
}

// Plan is one round's view of etcd or of Kubernetes. The last one of each counts.
type Plan struct {
	Domain string
	Now    time.Time
	// Before is the first certificate to end as things stand, and After once the round has been carried out.
	Before, After Expiry
	// Notes say where a job stands: why it stopped, or in check mode what its later phases would do.
	Notes []string `json:",omitempty"`
	// Later is set in check mode, where no module sees those phases. It is what the rehearsal saw them do.
	Later []Step `json:",omitempty"`
	// Rotating is set where the round is a phase of a rotation.
	Rotating bool `json:",omitempty"`
	// Undone is what the run must fail for after it has done the rest.
	Undone *finding.Refusal `json:",omitempty"`
}

// Expiry is the end of one certificate.
type Expiry struct {
	Host string    `json:"host"`
	Path string    `json:"path"`
	Time time.Time `json:"time"`
}

// Count takes in a certificate, which may be nil, and its end once the round has been carried out.
func (p *Plan) Count(host, path string, old *x509.Certificate, ends time.Time) {
	if old != nil {
		p.Before = sooner(p.Before, Expiry{Host: host, Path: path, Time: old.NotAfter})
	}
	p.After = sooner(p.After, Expiry{Host: host, Path: path, Time: ends})
}

func sooner(a, b Expiry) Expiry {
	if a.Time.IsZero() || !b.Time.IsZero() && b.Time.Before(a.Time) {
		return b
	}
	return a
}

// Audit is the audit's verdict.
type Audit struct {
	Verdict string
	Fails   bool
	Lines   []string
}

// Title names a round for the output. total is how many the rehearsal saw, or 0.
func Title(phase string, number, total int) string {
	switch {
	case number == 1 && total <= 1:
		return "Carry the plan out"
	case number > total:
		return fmt.Sprintf("Phase %s, step %d", phase, number)
	default:
		return fmt.Sprintf("Phase %s, step %d of %d", phase, number, total)
	}
}
