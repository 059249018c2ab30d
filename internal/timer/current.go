package timer

import (
	"clustercerts/internal/ansible"
	"clustercerts/internal/outcome"
)

// KeepCurrent gives an installed timer this program and what follow takes from the inventory.
// The surveys call it, so that it costs a run no task of its own.
func KeepCurrent(task *ansible.Task, follow func(*Settings)) {
	if task.Caller.BinDir == "" || task.Caller.ReadOnly {
		return
	}
	settings, changed, err := HomeIn(task.Caller.BinDir).follow(follow, task.CheckMode)
	if err != nil {
		task.Warn("the renewal timer is not up to date: %v", err)
		return
	}
	if len(changed) > 0 {
		task.Changed, task.Message = true, "the renewal timer gets this version and these thresholds"
	}
	for _, path := range changed {
		task.Outcome.Add(outcome.Changed, path, nil)
	}
	if err := settings.checkOftenEnough(); err != nil {
		task.Warn("the renewal timer will fail: %v", err)
	}
}

func (h Home) follow(follow func(*Settings), checkMode bool) (_ Settings, changed []string, _ error) {
	settings, installed, err := h.settings()
	if !installed || err != nil {
		return settings, nil, err
	}
	follow(&settings)
	files, err := h.programAndSettings(settings)
	if err == nil {
		changed, err = update(files, checkMode)
	}
	return settings, changed, err
}
