package finding

import "slices"

// Code is a stable name for a kind of finding. Playbooks may match on it.
type Code string

// Severity is how grave a finding is.
type Severity string

// Critical is what breaks TLS now or at the next restart, or hides whether it does.
const (
	Info     Severity = "info"
	Warning  Severity = "warning"
	Critical Severity = "critical"
)

// Reason explains a code. Its sentences are Markdown, for docs/reasons.md.
type Reason struct {
	Code            Code
	Severity        Severity
	Meaning, WayOut string
}

// Topic is a section of the table.
type Topic struct {
	Title   string
	Reasons []Reason
}

// Topics holds every reason code.
var Topics []*Topic

func topic(title string) *Topic {
	Topics = append(Topics, &Topic{Title: title})
	return Topics[len(Topics)-1]
}

func (t *Topic) code(code Code, severity Severity, meaning, wayOut string) Code {
	t.Reasons = append(t.Reasons, Reason{Code: code, Severity: severity, Meaning: meaning, WayOut: wayOut})
	return code
}

// Severity is the code's where nothing about the file makes it better or worse.
func (c Code) Severity() Severity {
	for _, t := range Topics {
		if i := slices.IndexFunc(t.Reasons, func(r Reason) bool { return r.Code == c }); i >= 0 {
			return t.Reasons[i].Severity
		}
	}
	return Warning
}

// InRotation is the code for a change that a phase of a rotation makes. Any other time, these would be faults.
func (c Code) InRotation() Code {
	switch c {
	case WrongIssuer, CAMissing, CAKeyMissing, CARetired, CANotLoaded, CAStillLoaded, CAFileNewer, FilesNewer, SerialDiffers,
		AliasBroken, PluginStale, ForeignFile, LinkChanges, Leftover, EmbeddedOldCA, StaleKubeconfig, ObjectStale, CrossMissing:
		return Rotated
	default:
		return c
	}
}
