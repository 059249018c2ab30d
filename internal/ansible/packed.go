package ansible

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
)

// Packed carries a value from one task to another as a single opaque string.
// Ansible walks and templates every leaf of a structure, per host; a string
// costs it nothing, and text from a certificate can never become a template.
// Packing is not encryption: never pack a bare private key.
type Packed[T any] struct {
	Value T
}

// Pack wraps a value for a result.
func Pack[T any](value T) *Packed[T] { return &Packed[T]{Value: value} }

// MarshalText implements encoding.TextMarshaler.
func (p Packed[T]) MarshalText() ([]byte, error) {
	encoded, err := json.Marshal(p.Value)
	return base64.StdEncoding.AppendEncode(nil, encoded), err
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *Packed[T]) UnmarshalText(text []byte) error {
	encoded, err := base64.StdEncoding.AppendDecode(nil, text)
	if err == nil {
		err = json.Unmarshal(encoded, &p.Value)
	}
	if err != nil {
		return fmt.Errorf("not a value returned by a clustercerts module: %w", err)
	}
	return nil
}
