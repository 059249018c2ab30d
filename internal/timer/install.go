package timer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"clustercerts/internal/files/certstore"
	"clustercerts/internal/finding"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/report/outcome"
	"clustercerts/internal/rules"
	"clustercerts/internal/service"
)

// Install is what timer.yml asks of one host.
type Install struct {
	Variables Variables
	// ControlPlanes are all of them, with their surveys.
	ControlPlanes []kubeplan.Node
	CheckMode     bool

	Host
}

// Outcome is what an Install did.
type Outcome struct {
	Present bool
	// Changed are the paths that were written or removed, and the units that were enabled.
	Changed  []string
	Schedule string
	// Values are the settings that change, each with what it was and what it becomes.
	Values []string
	// Did is what the service did when it was run, or in check mode what it would do.
	Did      []outcome.Step
	Warnings []string
}

// Run installs or removes the timer. A host that is no longer a member or a control plane loses it.
func (in Install) Run() (Outcome, error) {
	settings, err := in.settings()
	if err != nil {
		return Outcome{}, err
	}
	options, _ := in.Variables.Options()
	vars, _ := settings.stored()
	for _, path := range []string{in.BinDir, settings.MetricsFile} {
		if !plainPath.MatchString(path) {
			const hint = "use only letters, digits and / . _ - in bin_dir and renew_timer_metrics_dir"
			return Outcome{}, finding.Refuse(finding.BadInventory, hint, "%q cannot stand in a systemd unit", path)
		}
	}
	renews := vars.Etcd.IsMember() || vars.Etcd.IsControlPlane()
	if renews && os.Geteuid() != 0 {
		return Outcome{}, errors.New("only root can see and change the timer\nhint: run with --become")
	}
	if options.State == "absent" || !renews {
		removed, err := in.remove(settings.MetricsFile, in.CheckMode)
		return Outcome{Changed: removed}, err
	}
	schedule := cmp.Or(options.Schedule, settings.ownHour(string(vars.Etcd.Name)))
	if err := cmp.Or(checkAloneIn(vars.Kube), in.checkAlone(), checkSchedule(options.Schedule), settings.checkOftenEnough()); err != nil {
		return Outcome{}, err
	}
	if err := checkWritable(settings.MetricsFile); err != nil {
		return Outcome{}, finding.Refuse(finding.BadInventory, "mend that, or set renew_timer_metrics_dir", "%v", err)
	}
	done := Outcome{Present: true, Schedule: schedule, Values: in.home().valuesChangedBy(settings)}
	done.Changed, err = in.install(settings, schedule)
	for _, dir := range in.home().exposed() {
		done.Warnings = append(done.Warnings,
			fmt.Sprintf("%s: whoever can change %s can have the timer run a program as root; let only root write to it", vars.Etcd.Name, dir))
	}
	switch {
	case err != nil, len(done.Changed) == 0 && in.home().lastRuns(settings) == nil && !in.machine.unit(serviceUnit).failed:
	case in.CheckMode:
		done.Did, err = in.predict(settings)
	default:
		done.Did, err = in.prove()
	}
	return done, err
}

var plainPath = regexp.MustCompile(`^/[\w/.-]*$`)

func (in Install) settings() (Settings, error) {
	settings, err := in.Variables.settings()
	earlier, _, _ := in.home().settings()
	for _, node := range in.ControlPlanes {
		switch name := node.Name(); {
		case name == in.Variables["inventory_hostname"]:
			settings.Variables["kube_override_hostname"] = node.NodeName()
		case node.Observed == nil && earlier.APIServers[name] != "":
			settings.APIServers[name] = earlier.APIServers[name]
		default:
			settings.APIServers[name] = node.APIServer()
		}
	}
	return settings, err
}

// ownHour gives each host ten minutes of the night to itself, so that the leaders' standbys do not restart together.
func (s Settings) ownHour(name string) string {
	turn := max(0, slices.Index(slices.Concat(s.ControlPlanes, s.Members), name))
	return time.Date(0, 1, 1, 3, 10*turn, 0, 0, time.UTC).Format("15:04")
}

func checkSchedule(schedule string) error {
	if schedule == "" {
		return nil
	}
	shown, err := command("systemd-analyze", "calendar", "--", schedule)
	if strings.Contains(shown, "Next elapse: never") {
		err = errors.New("that time never comes")
	}
	if err != nil || strings.Contains(schedule, "\n") {
		return finding.Refuse(finding.BadInventory, `write it as systemd's OnCalendar, in quotes, such as "03:00" or "Mon..Fri 10:00"`,
			"cannot use %q as renew_timer_schedule: %v", schedule, err)
	}
	return nil
}

func (in Install) install(settings Settings, schedule string) ([]string, error) {
	home := in.home()
	files, err := home.programAndSettings(settings)
	if err == nil && !in.CheckMode {
		err = os.MkdirAll(string(home), 0o700)
	}
	if err != nil {
		return nil, err
	}
	// The collector would go on serving the file in the old place.
	if earlier, installed, _ := home.settings(); installed && earlier.MetricsFile != settings.MetricsFile && !in.CheckMode {
		_, _ = os.Remove(earlier.MetricsFile), os.Remove(ownMetricsDir)
	}
	files = slices.Concat([]file{{path: home.path(markFile), mode: 0o600}}, files, in.unitFiles(schedule, settings.MetricsFile))
	changed, err := update(files, in.CheckMode)
	if err == nil && certstore.Exists(home.path(formerSettingsFile)) {
		if changed = append(changed, home.path(formerSettingsFile)); !in.CheckMode {
			err = os.Remove(home.path(formerSettingsFile))
		}
	}
	if err != nil {
		return changed, err
	}
	if !certstore.Exists(in.command()) {
		if changed = append(changed, in.command()); !in.CheckMode {
			if err := os.Symlink(home.path(programFile), in.command()); err != nil {
				return changed, err
			}
		}
	}
	return in.enable(changed)
}

func (in Install) enable(changed []string) ([]string, error) {
	for _, unit := range []string{watchUnit, timerUnit} {
		// A run may have been killed between writing the unit and telling systemd.
		if state := in.machine.unit(unit); !state.enabled || !state.active || state.outdated {
			changed = append(changed, unit)
		}
	}
	if len(changed) == 0 || in.CheckMode {
		return changed, nil
	}
	for _, args := range [][]string{{"daemon-reload"}, {"enable", watchUnit, timerUnit}, {"restart", watchUnit, timerUnit}} {
		if _, err := command("systemctl", args...); err != nil {
			return changed, err
		}
	}
	return changed, nil
}

// Remove takes the timer away, and returns the paths that it had.
func (h Host) Remove(checkMode bool) ([]string, error) {
	if !plainPath.MatchString(h.BinDir) {
		return nil, nil // None is ever installed there.
	}
	return h.remove(filepath.Join(ownMetricsDir, metricsName), checkMode)
}

func (h Host) remove(metricsFile string, checkMode bool) ([]string, error) {
	if earlier, installed, err := h.home().settings(); installed && err == nil && plainPath.MatchString(earlier.MetricsFile) {
		metricsFile = earlier.MetricsFile
	}
	paths := rules.Filter(append(h.unitPaths(), string(h.home())), certstore.Exists)
	if len(paths) == 0 {
		return nil, nil
	}
	if target, _ := os.Readlink(h.command()); target == h.home().path(programFile) {
		paths = append(paths, h.command())
	}
	if paths = rules.Filter(append(paths, metricsFile), certstore.Exists); checkMode {
		return paths, nil
	}
	output, err := command("sh", "-c", h.cleanup(metricsFile))
	if left := rules.Filter(paths, certstore.Exists); len(left) > 0 {
		err = fmt.Errorf("cannot remove %s: %s\nhint: run with --become", left[0], output)
	}
	return slices.DeleteFunc(paths, certstore.Exists), err
}

// command is bounded by systemd's own limits.
func command(program string, args ...string) (string, error) {
	return service.Run(context.Background(), nil, program, args...)
}
