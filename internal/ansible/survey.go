package ansible

import (
	"errors"
	"fmt"
	"reflect"
	"time"
)

// Envelope is what the action plugin makes of every module that has an "inventory" option and returns a "report".
// The plugin adds the variables on the controller, so a host can lie about its files but not about who it is.
type Envelope struct {
	Inventory Variables
	// Report is as the host sent it. It is nil when the host did not answer; Problem then says why.
	Report  any
	Problem string
	// Received is the controller's clock when the report arrived, in seconds.
	Received int64
}

// OpenEnvelope reads a survey without looking into its report.
func OpenEnvelope(text []byte) (Envelope, error) {
	var packed Packed[Envelope]
	err := packed.UnmarshalText(text)
	return packed.Value, err
}

// ReportText is empty for a report that is missing or is not text.
func (e Envelope) ReportText() []byte {
	text, _ := e.Report.(string)
	return []byte(text)
}

// Variables are a host's inventory variables, unchecked.
type Variables map[string]any

// Fill decodes the variables that the struct at target has, and passes over the rest.
func (v Variables) Fill(target any) error {
	own := map[string]any{}
	for _, option := range Options(reflect.TypeOf(target).Elem()) {
		if value, given := v[OptionName(option)]; given {
			own[OptionName(option)] = value
		}
	}
	return Decode(own, target)
}

// Survey is an Envelope with its variables checked and its packed report opened.
type Survey[Settings, Report any] struct {
	Host      string
	Variables Settings
	// Report is nil when the host did not answer; Problem then says why.
	Report   *Report
	Problem  string
	Received time.Time
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Survey[Settings, Report]) UnmarshalText(text []byte) error {
	sent, err := OpenEnvelope(text)
	if err != nil {
		return err
	}
	if s.Host, _ = sent.Inventory["inventory_hostname"].(string); s.Host == "" {
		return errors.New("a survey names no host")
	}
	s.Problem, s.Received = sent.Problem, time.Unix(sent.Received, 0)
	unusable := Decode(sent.Inventory, &s.Variables)
	if sent.Report == nil {
		return nil // A host that failed on a bad variable has said so already.
	}
	var report Packed[Report]
	if err := errors.Join(unusable, report.UnmarshalText(sent.ReportText())); err != nil {
		return fmt.Errorf("%s: %w", s.Host, err)
	}
	s.Report = &report.Value
	return nil
}
