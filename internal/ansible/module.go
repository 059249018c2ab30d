// Package ansible speaks Ansible's binary module protocol.
//
// Ansible hands a binary module raw JSON: it applies no defaults, coerces
// nothing and runs the module even under --check. This package does that work
// from the tags of a module's Args, which are also its documentation:
//
//	json      the option's name
//	default   its value when it is absent, null or blank
//	blank     its value when it is present and blank, where that differs from absent
//	off       what false, no, off, none and null stand for, in an option that is no boolean
//	validate  rules for go-playground/validator; the choices of oneof match in any letter case
//	doc       a sentence for ansible-doc
//
// Arguments may hold secrets, so they are never echoed in a result.
package ansible

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"
	"time"

	"clustercerts/internal/report/outcome"
)

// MaxArgsSize bounds the JSON that a module accepts.
const MaxArgsSize = 64 << 20

// Doc is what ansible-doc shows beside the options and return values.
type Doc struct {
	Name        string
	Summary     string
	Description []string
	Examples    string
	// Diff says what --diff shows, for a module that fills Task.Diffs.
	Diff string
}

// Module is one entry of the multi-call binary.
type Module struct {
	Doc
	// Of tells the steps of one name apart. A task gives it as the option "of".
	Of           string
	Args, Result reflect.Type
	run          func(*Task, map[string]any) (any, error)
}

// Define binds a module's function to its Args and Result. The result is
// reported even with an error, so a failure can say what had been found.
func Define[Args, Result any](doc Doc, run func(*Task, Args) (Result, error)) Module {
	return Module{
		Doc: doc, Args: reflect.TypeFor[Args](), Result: reflect.TypeFor[Result](),
		run: func(task *Task, raw map[string]any) (any, error) {
			var args Args
			if err := Decode(raw, &args); err != nil {
				return nil, err
			}
			return run(task, args)
		},
	}
}

// Step is Define for a module that only our roles call. It has no page.
func Step[Args, Result any](name, of string, run func(*Task, Args) (Result, error)) Module {
	module := Define(Doc{Name: name}, run)
	module.Of = of
	return module
}

// Task is one run of a module: what Ansible asked for, and what every result carries.
type Task struct {
	CheckMode bool
	Now       time.Time
	// ArgsSize is how much of MaxArgsSize the arguments take.
	ArgsSize int
	Caller   Caller

	Changed  bool
	Message  string
	Warnings []string
	Diffs    []Diff
	// Outcome is this task's part of the run's summary.
	Outcome outcome.Event
}

// Diff is one file's entry under --diff. It must describe a key, never show it.
type Diff struct{ Path, Before, After string }

// MarshalJSON is the form in which Ansible shows it.
func (d Diff) MarshalJSON() ([]byte, error) {
	return json.Marshal(map[string]string{"before_header": d.Path, "after_header": d.Path, "before": d.Before, "after": d.After})
}

// Warn adds a warning, once.
func (t *Task) Warn(format string, args ...any) {
	if warning := fmt.Sprintf(format, args...); !slices.Contains(t.Warnings, warning) {
		t.Warnings = append(t.Warnings, warning)
	}
}

// Serve reads a task from in, runs its module and writes one JSON result to
// out, whatever goes wrong. It reports whether the task succeeded.
func Serve(modules []Module, in io.Reader, out io.Writer) bool {
	task := &Task{Now: time.Now()}
	reply := map[string]any{}
	err := dispatch(modules, in, task, reply)

	reply["changed"] = task.Changed
	if task.Message != "" {
		reply["msg"] = task.Message
	}
	if len(task.Warnings) > 0 {
		reply["warnings"] = task.Warnings
	}
	if !reflect.ValueOf(task.Outcome).IsZero() {
		reply["outcome"] = Pack(task.Outcome)
	}
	if err != nil {
		reply["failed"], reply["msg"] = true, err.Error()
		var coded interface{ ReasonCode() string }
		if errors.As(err, &coded) {
			reply["refusal"] = coded.ReasonCode()
		}
	}
	return json.NewEncoder(out).Encode(reply) == nil && err == nil
}

func dispatch(modules []Module, in io.Reader, task *Task, reply map[string]any) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("internal error: %v\nhint: this is a bug in clustercerts; please report it", cause)
		}
	}()
	raw, err := readArgs(in, task)
	if err != nil {
		return err
	}
	name := moduleName(raw)
	of, _ := raw["of"].(string)
	index := slices.IndexFunc(modules, func(m Module) bool { return m.Name == name && m.Of == of })
	if index < 0 {
		return fmt.Errorf("this binary has no module named %q", strings.TrimSpace(name+" "+of))
	}
	task.CheckMode = raw["_ansible_check_mode"] == true
	wantsDiff := raw["_ansible_diff"] == true
	if caller, given := raw[pluginCallerKey].(map[string]any); given {
		if err := Decode(caller, &task.Caller); err != nil {
			return err
		}
	}
	defer task.record(name)()
	for key := range raw {
		if strings.HasPrefix(key, "_ansible_") || key == pluginModuleKey || key == pluginCallerKey || key == "of" {
			delete(raw, key)
		}
	}

	result, err := modules[index].run(task, raw)
	if wantsDiff && len(task.Diffs) > 0 {
		reply["diff"] = task.Diffs
	}
	return errors.Join(err, merge(result, reply))
}

// pluginModuleKey names the module when the action plugin runs the binary under its file name.
const pluginModuleKey = "_clustercerts_module"

func moduleName(raw map[string]any) string {
	name, _ := raw[pluginModuleKey].(string)
	if name == "" {
		name, _ = raw["_ansible_module_name"].(string)
	}
	return name[strings.LastIndex(name, ".")+1:]
}

func readArgs(in io.Reader, task *Task) (map[string]any, error) {
	limited := &io.LimitedReader{R: in, N: MaxArgsSize + 1}
	decoder := json.NewDecoder(limited)
	decoder.UseNumber()
	var raw map[string]any
	err := decoder.Decode(&raw)
	if task.ArgsSize = MaxArgsSize + 1 - int(limited.N); limited.N == 0 {
		return nil, fmt.Errorf("the arguments exceed the limit of %d MiB", MaxArgsSize>>20)
	}
	if err != nil {
		return nil, fmt.Errorf("the arguments are not a JSON object: %w", err)
	}
	return raw, nil
}

// merge keeps the result's own encoding, so that no number loses digits.
func merge(result any, reply map[string]any) error {
	var fields map[string]json.RawMessage
	encoded, err := json.Marshal(result)
	err = cmp.Or(err, json.Unmarshal(encoded, &fields))
	for name, value := range fields {
		reply[name] = value
	}
	return err
}
