// Package history keeps a host's record of changed files and restarts. It is for people: no decision rests on it.
package history

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"clustercerts/internal/files/certstore"
	"clustercerts/internal/finding"
)

// MaxSize bounds the file. When it is reached, the older half goes.
const MaxSize = 512 << 10

// Action is what was done.
type Action string

// The actions.
const (
	Created   Action = "created"
	Replaced  Action = "replaced"
	Removed   Action = "removed"
	ModeSet   Action = "mode set"
	Restarted Action = "restarted"
	// Refused is a server's answer to an old credential.
	Refused Action = "refused"
)

// Entry is one line of the file.
type Entry struct {
	Time   time.Time `json:"time"`
	Action Action    `json:"action"`
	// What is a path, the program that was restarted, or the credential that was refused.
	What string `json:"what"`
	// OldSerial and NewSerial have one serial for each CA of a bundle, or each login of a kubeconfig that changed, with commas between them.
	OldSerial string `json:"old_serial,omitempty"`
	NewSerial string `json:"new_serial,omitempty"`
	// Reason is the code of the first finding in Why, if it has one.
	Reason finding.Code `json:"reason,omitempty"`
	Why    string       `json:"why"`
	By     string       `json:"by"`
	// Release is that of the program. Those before 1.0.0 left none.
	Release string `json:"release,omitempty"`
}

// Path is the file's place on a host. Kubespray's reset.yml removes that directory.
func Path(binDir string) string {
	return filepath.Join(binDir, "kubernetes-scripts", "clustercerts-history.jsonl")
}

// Read returns the entries, oldest first. It passes over a line that a crash cut short.
func Read(path string) ([]Entry, error) {
	data, _, err := certstore.Read(path)
	var entries []Entry
	for line := range bytes.Lines(data) {
		var entry Entry
		if json.Unmarshal(line, &entry) == nil && entry.Action != "" {
			entries = append(entries, entry)
		}
	}
	return entries, err
}

func add(path string, entry Entry) error {
	line, err := json.Marshal(entry)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil { //nolint:gosec // Kubespray's directory, with its mode.
		return err
	}
	// The directory may belong to another user, who must not be able to point this at one of root's files.
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND|syscall.O_NOFOLLOW, 0o600)
	if err != nil {
		return err
	}
	if err = syscall.Flock(int(file.Fd()), syscall.LOCK_EX); err == nil {
		err = appendLine(file, append(line, '\n'))
	}
	return errors.Join(err, file.Close())
}

func appendLine(file *os.File, line []byte) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	tail := make([]byte, min(info.Size(), MaxSize/2))
	if _, err := file.ReadAt(tail, info.Size()-int64(len(tail))); err != nil {
		return err
	}
	if len(tail) > 0 && tail[len(tail)-1] != '\n' {
		line = append([]byte{'\n'}, line...)
	}
	if info.Size()+int64(len(line)) > MaxSize {
		_, whole, _ := bytes.Cut(tail, []byte{'\n'})
		if err := file.Truncate(0); err != nil {
			return err
		}
		line = append(whole, line...)
	}
	_, err = file.Write(line)
	return err
}
