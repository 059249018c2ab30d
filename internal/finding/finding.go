// Package finding is what a decision reports: a stable reason code with a sentence, or a refusal with its way out.
package finding

import (
	"fmt"
	"slices"
	"strings"
)

// Finding is one thing that is wrong, and where.
type Finding struct {
	Code    Code   `json:"code" doc:"A stable reason code."`
	Path    string `json:"path" doc:"The file or port concerned."`
	Message string `json:"message" doc:"What is wrong."`
}

// New builds a Finding.
func New(code Code, path, format string, args ...any) Finding {
	return Finding{Code: code, Path: path, Message: fmt.Sprintf(format, args...)}
}

func (f Finding) String() string { return fmt.Sprintf("%s: %s (%s)", f.Path, f.Message, f.Code) }

// Refusal is a decision to change nothing, with the way out.
type Refusal struct {
	Code          Code
	Message, Hint string
	// Then is the job that the hint names, if it names one: rotate, rollback or recover.
	Then string
}

// Refuse builds a Refusal.
func Refuse(code Code, hint, format string, args ...any) error {
	return &Refusal{Code: code, Message: fmt.Sprintf(format, args...), Hint: hint}
}

func (r *Refusal) Error() string { return r.Message + "\nhint: " + r.Hint }

// ReasonCode lets the module protocol report the code.
func (r *Refusal) ReasonCode() string { return string(r.Code) }

// One is New, as a list.
func One(code Code, path, format string, args ...any) []Finding {
	return []Finding{New(code, path, format, args...)}
}

// Some keeps a list of hosts readable in a large fleet.
func Some(names []string) string {
	const shown = 5
	if len(names) <= shown {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
}

// Has reports whether any finding has one of the codes.
func Has(findings []Finding, codes ...Code) bool {
	return slices.ContainsFunc(findings, func(f Finding) bool { return slices.Contains(codes, f.Code) })
}

// ShellWord quotes the text for a command that people paste.
func ShellWord(text string) string {
	if strings.Trim(text, "abcdefghijklmnopqrstuvwxyz0123456789/._-") == "" {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// InRotation rewords the findings that only say that a phase of a rotation has work.
func InRotation(findings []Finding) []Finding {
	findings = slices.Clone(findings)
	for i, f := range findings {
		if f.Code != f.Code.InRotation() {
			findings[i] = New(Rotated, f.Path, "a phase of the rotation changes it")
		}
	}
	return slices.Compact(findings)
}
