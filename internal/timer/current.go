package timer

import "clustercerts/internal/ansible"

// KeepCurrent gives an installed timer this program and what follow takes from the inventory.
// The surveys call it, so that it costs a run no task of its own.
func KeepCurrent(task *ansible.Task, follow func(*Settings)) {
	if task.Caller.BinDir == "" || task.Caller.ReadOnly {
		return
	}
	changed, err := HomeIn(task.Caller.BinDir).follow(follow, task.CheckMode)
	if err != nil {
		task.Warn("the renewal timer is not up to date: %v", err)
	} else if changed {
		task.Changed, task.Message = true, "the renewal timer gets this version and these thresholds"
	}
}

func (h Home) follow(follow func(*Settings), checkMode bool) (bool, error) {
	settings, installed, err := h.settings()
	if !installed || err != nil {
		return false, err
	}
	follow(&settings)
	files, err := h.programAndSettings(settings)
	if err != nil {
		return false, err
	}
	changed, err := update(files, checkMode)
	return len(changed) > 0, err
}
