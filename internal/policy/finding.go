// Package policy decides. Every function is a pure function of what is wanted,
// what was observed and the time, and returns all its findings, each with a
// stable reason code and a sentence. Check mode stops after it, and the audit
// reuses it, so neither can disagree with a real run.
package policy

import "fmt"

// Code is a stable name for a kind of finding. Playbooks may match on it.
type Code string

// Codes for any certificate or key file.
const (
	Missing       Code = "missing"
	Unreadable    Code = "unreadable"
	KeyMissing    Code = "key_missing"
	KeyUnreadable Code = "key_unreadable"
	KeyMismatch   Code = "key_mismatch"
	WrongIssuer   Code = "wrong_issuer"
	WeakSignature Code = "weak_signature"
	MissingNames  Code = "missing_names"
	ExtraNames    Code = "extra_names"
	MissingUsage  Code = "missing_usage"
	Expired       Code = "expired"
	NotYetValid   Code = "not_yet_valid"
	RenewalDue    Code = "renewal_due"
	Forced        Code = "forced"
	Interrupted   Code = "interrupted"
	UnsafeMode    Code = "unsafe_mode"
)

// Finding is one thing that is wrong, and where.
type Finding struct {
	Code    Code   `json:"code" doc:"A stable reason code."`
	Path    string `json:"path" doc:"The file or port concerned."`
	Message string `json:"message" doc:"What is wrong."`
}

func found(code Code, path, format string, args ...any) Finding {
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
