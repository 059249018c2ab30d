// Package audit turns what policy finds into a report, and renders that. It
// decides how grave a finding is and what fixes it. What is wrong is the planners'
// decision, so the audit and the playbooks cannot disagree.
package audit

import (
	"bytes"
	"crypto/x509"
	"encoding/json"
	"slices"

	"clustercerts/internal/finding"
	"clustercerts/internal/report/history"
)

// Version changes when a field of the JSON is removed or changes its meaning.
const Version = 1

// Severity is how grave a finding is.
type Severity string

// The severities. A stock cluster in good health has nothing above Info.
const (
	OK       Severity = "ok"
	Info     Severity = "info"
	Warning  Severity = "warning"
	Critical Severity = "critical"
)

var severities = []Severity{OK, Info, Warning, Critical}

func (s Severity) rank() int { return slices.Index(severities, s) }

func worse(a, b Severity) Severity { return severities[max(a.rank(), b.rank(), 0)] }

// Report is report.json. All its text is printable: see plain.
type Report struct {
	Version int `json:"version"`
	// Cluster is certs_cluster_name, and Inventory the file that named its hosts. A node by itself may know neither.
	Cluster   string `json:"cluster,omitempty"`
	Inventory string `json:"inventory,omitempty"`
	// Release made the report. Those before 1.0.0 left none of these three.
	Release string `json:"release,omitempty"`
	Time    string `json:"time"`
	// Verdict is OK, Warning or Critical.
	Verdict Severity `json:"verdict"`
	// Findings has the worst first.
	Findings []Finding `json:"findings"`
	Hosts    []Host    `json:"hosts"`
}

// Finding is one thing that is wrong, and the way out.
type Finding struct {
	Severity Severity     `json:"severity"`
	Code     finding.Code `json:"code"`
	Host     string       `json:"host"`
	// Path is empty when no one file is concerned.
	Path    string `json:"path"`
	Message string `json:"message"`
	// Fix is a command. Hint is what to do or know before running it.
	Fix  string `json:"fix"`
	Hint string `json:"hint,omitempty"`
	// OtherFix is the playbook, where Fix is for the node itself.
	OtherFix string `json:"other_fix,omitempty"`
}

// Host is what one host holds.
type Host struct {
	Name  string   `json:"name"`
	Roles []string `json:"roles"`
	// Inspected is false when all or part of the host could not be seen.
	Inspected bool      `json:"inspected"`
	Severity  Severity  `json:"severity"`
	Processes []Process `json:"processes"`
	Files     []File    `json:"files"`
	// History has the latest changes and restarts, oldest first.
	History []history.Entry `json:"history,omitempty"`
}

// Process is a program that loads certificates.
type Process struct {
	Name  string `json:"name"`
	State State  `json:"state"`
}

// State says whether a process has loaded its files.
type State string

// The states.
const (
	Current State = "current"
	Drifted State = "drifted"
	Unknown State = "unknown"
	Stopped State = "stopped"
)

// File is a file with the key that belongs to it.
type File struct {
	Path  string `json:"path"`
	Key   string `json:"key,omitempty"`
	Link  string `json:"link,omitempty"`
	class class
	// Kind is short, and the same on every host.
	Kind    string `json:"kind"`
	Purpose string `json:"purpose"`
	Users   string `json:"users"`
	// InUse is false for copies, backups and unknown files. Their dates do not count.
	InUse        bool          `json:"in_use"`
	Certificates []Certificate `json:"certificates"`
}

// Certificate has serial and fingerprint as OpenSSL prints them, and dates in RFC 3339.
type Certificate struct {
	// Embedded is "user" or "cluster" within a kubeconfig.
	Embedded string `json:"embedded,omitempty"`
	// User is that kubeconfig's name for the login.
	User        string   `json:"user,omitempty"`
	Subject     string   `json:"subject"`
	Issuer      string   `json:"issuer"`
	Serial      string   `json:"serial"`
	Fingerprint string   `json:"sha256"`
	Names       []string `json:"names"`
	KeyType     string   `json:"key_type"`
	Signature   string   `json:"signature"`
	NotBefore   string   `json:"not_before"`
	NotAfter    string   `json:"not_after"`
	// DaysLeft is rounded down, so it is negative from the moment of expiry.
	DaysLeft int64 `json:"days_left"`

	cert *x509.Certificate
}

// Named is the report under another cluster's name.
func (r Report) Named(cluster string) Report {
	r.Cluster = plain(cluster)
	return r
}

// JSON is the report for programs.
func (r Report) JSON() string { return encode(r, " ") }

func encode(value any, indent string) string {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetIndent("", indent)
	// Only strings, numbers and lists of them are encoded, which cannot fail.
	_ = encoder.Encode(value)
	return text.String()
}

// Count is the number of findings of one severity.
func (r Report) Count(severity Severity) int {
	count := 0
	for _, finding := range r.Findings {
		if finding.Severity == severity {
			count++
		}
	}
	return count
}
