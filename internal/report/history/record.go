package history

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"clustercerts/internal/files/certstore"
	"clustercerts/internal/finding"
	"clustercerts/internal/kubeconfig"
	"clustercerts/internal/pki"
	"clustercerts/internal/release"
	"clustercerts/internal/report/outcome"
)

// Recorder writes down what this process does. Like a log it is global, so that no code that changes a file can leave it out.
type Recorder struct {
	Path, By string
	// Why is for a change that comes with no findings.
	Why string
	// Rotating keeps the work of a rotation from reading like repairs.
	Rotating bool
	// Tell, if set, gets each entry too.
	Tell func(Entry)

	because []finding.Finding
	err     error
}

var current *Recorder

// Start records until stop is called, which says whether anything was lost. A full disk must not hold up a renewal.
func (r Recorder) Start() (stop func() error) {
	current, certstore.Watch = &r, r.watch
	return func() error {
		current, certstore.Watch = nil, certstore.Unwatched
		if r.err != nil {
			return fmt.Errorf("this host's history is incomplete: %w", r.err)
		}
		return nil
	}
}

// Because gives the reasons for the changes that follow, until done is called.
func Because(reasons []finding.Finding) (done func()) {
	r := current
	if r == nil {
		return func() {}
	}
	r.because = reasons
	return func() { r.because = nil }
}

// Restart records that a program is about to be restarted.
func Restart(program string, reasons []finding.Finding) {
	if current != nil {
		current.record(Entry{Action: Restarted, What: program}, reasons)
	}
}

// Refusal records a server's answer once, so that a job that is repeated changes nothing.
func Refusal(refusal outcome.Refusal, job string) {
	if current == nil {
		return
	}
	entry := Entry{Action: Refused, What: refusal.Credential, Why: "tried on " + refusal.Server + " after " + job}
	earlier, _ := Read(current.Path)
	if !slices.ContainsFunc(earlier, func(e Entry) bool { return e.What == entry.What && e.Why == entry.Why }) {
		current.record(entry, nil)
	}
}

// Step is the entry as a run's result has it.
func (e Entry) Step() outcome.Step {
	step := outcome.Step{Action: outcome.Changed, Subject: e.What, Reason: e.Reason}
	switch {
	case e.Action == Restarted:
		step.Action = outcome.Restarted
	case e.NewSerial != "" && e.NewSerial != e.OldSerial:
		step.Action = outcome.Renewed
	}
	return step
}

func describe(reasons []finding.Finding) string {
	const shown, maxLength = 3, 200
	var parts []string
	for _, reason := range reasons[:min(len(reasons), shown)] {
		parts = append(parts, fmt.Sprintf("%s: %.*s", reason.Code, maxLength, reason.Message))
	}
	return strings.Join(parts, "; ")
}

func (r *Recorder) record(entry Entry, reasons []finding.Finding) {
	if r.Rotating {
		reasons = finding.InRotation(reasons)
	}
	if len(reasons) > 0 {
		entry.Reason, entry.Why = reasons[0].Code, describe(reasons)
	}
	entry.Time, entry.By, entry.Why = time.Now().UTC().Truncate(time.Second), r.By, cmp.Or(entry.Why, r.Why)
	entry.Release = release.Name
	if r.err = cmp.Or(r.err, add(r.Path, entry)); r.Tell != nil {
		r.Tell(entry)
	}
}

// watch goes by what became of the file, so a write that failed leaves no entry.
func (r *Recorder) watch(path string) (done func()) {
	before, _ := os.Lstat(path)
	entry := Entry{What: path}
	old, _ := certsIn(path)
	return func() {
		switch after, _ := os.Lstat(path); {
		case before == nil && after == nil:
			return
		case before == nil:
			entry.Action = Created
		case after == nil:
			entry.Action = Removed
		case !os.SameFile(before, after):
			entry.Action = Replaced
		case before.Mode() != after.Mode():
			entry.Action = ModeSet
		default:
			return
		}
		now, areLogins := certsIn(path)
		if gone, come := without(old, now), without(now, old); areLogins && len(gone)+len(come) > 0 {
			old, now = gone, come
		}
		entry.OldSerial, entry.NewSerial = serials(old), serials(now)
		r.record(entry, r.because)
	}
}

// certsIn gives a file's leaf, a bundle's CAs, or the logins of all contexts of a kubeconfig.
func certsIn(path string) (certs pki.Certs, areLogins bool) {
	data, _, _ := certstore.Read(path)
	if certs, _ = pki.ParseCerts(data); len(certs) > 0 && !certs[0].IsCA {
		return certs[:1], false
	}
	file, err := kubeconfig.Parse(data)
	if len(certs) > 0 || err != nil {
		return certs, false
	}
	for _, context := range file.Contexts() {
		if chain, _ := pki.ParseCerts(context.Cert().Content(filepath.Dir(path))); len(chain) > 0 {
			certs = append(certs, chain[0])
		}
	}
	return certs.Unique(), true
}

func without(certs, others pki.Certs) pki.Certs {
	return slices.DeleteFunc(slices.Clone(certs), others.Has)
}

func serials(certs pki.Certs) string {
	const shown = 5
	var all []string
	for _, cert := range certs[:min(len(certs), shown)] {
		all = append(all, pki.Serial(cert))
	}
	return strings.Join(all, ",")
}
