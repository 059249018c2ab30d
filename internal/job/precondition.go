package job

import (
	"crypto/sha256"
	"fmt"

	"clustercerts/internal/finding"
)

// Precondition is what a file held when a change to it was planned. Its zero value asks for nothing.
// Without one, the slower of two runs would overwrite a key that the faster has already put to use.
type Precondition string

// Holding is the precondition that a file has this content, which holds no secret.
func Holding(content string) Precondition {
	return Precondition(fmt.Sprintf("%.12x", sha256.Sum256([]byte(content))))
}

// Check is for the host, which must have the file's directory locked.
func (p Precondition) Check(path string, now Precondition) error {
	if p == "" || p == now {
		return nil
	}
	return finding.Refuse(finding.ChangedMeanwhile, "let the other run end, if there is one, and run again",
		"refusing to change %s: it is no longer what this run saw", path)
}
