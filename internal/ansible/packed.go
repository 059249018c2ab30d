package ansible

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"time"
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

// Survey is what the action plugin makes of a module that has an "inventory"
// option and returns a packed "report". The plugin adds the variables on the
// controller, so a host can lie about its files but not about who it is.
type Survey[Variables, Report any] struct {
	Host      string
	Variables Variables
	// Report is nil when the host did not answer; Problem then says why.
	Report  *Report
	Problem string
	// Received is the controller's clock when the report arrived.
	Received time.Time
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Survey[Variables, Report]) UnmarshalText(text []byte) error {
	var envelope Packed[struct {
		Inventory map[string]any
		Report    *Packed[Report]
		Problem   string
		Received  int64
	}]
	if err := envelope.UnmarshalText(text); err != nil {
		return err
	}
	sent := envelope.Value
	if s.Host, _ = sent.Inventory["inventory_hostname"].(string); s.Host == "" {
		return errors.New("a survey names no host")
	}
	// A host that failed on a bad variable has said so already.
	if err := Decode(sent.Inventory, &s.Variables); err != nil && sent.Report != nil {
		return fmt.Errorf("%s: %w", s.Host, err)
	}
	s.Problem, s.Received = sent.Problem, time.Unix(sent.Received, 0)
	if sent.Report != nil {
		s.Report = &sent.Report.Value
	}
	return nil
}
