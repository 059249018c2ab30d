package ansible

import "clustercerts/internal/report/history"

const pluginCallerKey = "_clustercerts_caller"

// Caller is what the action plugin says of the run. It is empty for a module that runs without the plugin.
type Caller struct {
	BinDir string `json:"bin_dir"`
	// Who is the person and the playbook, for the host's history.
	Who string `json:"who"`
	// Rotating is set in a round that is a phase of a rotation.
	Rotating bool `json:"rotating"`
	// WorkDir and Home are the operator's and ours, for a task on the controller.
	WorkDir Verbatim `json:"work_dir"`
	Home    Verbatim `json:"home"`
}

// record has the task's changes go into the host's history, until stop is called.
func (t *Task) record(module string) (stop func()) {
	if t.Caller.BinDir == "" || t.CheckMode {
		return func() {}
	}
	end := history.Recorder{
		Path: history.Path(t.Caller.BinDir), By: t.Caller.Who, Why: "a task ran " + module, Rotating: t.Caller.Rotating,
	}.Start()
	return func() {
		if err := end(); err != nil {
			t.Warn("%v", err)
		}
	}
}
