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

	"clustercerts/internal/audit"
	"clustercerts/internal/finding"
	"clustercerts/internal/history"
	"clustercerts/internal/inventory"
	"clustercerts/internal/kubepki"
	"clustercerts/internal/service"
)

// Install is what timer.yml asks of one host.
type Install struct {
	Variables Variables
	// ControlPlanes are all of them, with their surveys.
	ControlPlanes []kubepki.Node
	CheckMode     bool

	// Host is taken from the variables.
	Host
}

// Outcome is what an Install did.
type Outcome struct {
	Present bool
	// Changed are the paths that were written or removed, and the units that were enabled.
	Changed  []string
	Schedule string
	// Did is what the service did when it was run.
	Did      []history.Entry
	Warnings []string
}

// Run installs or removes the timer. A host that is no longer a member or a control plane loses it.
func (in Install) Run() (Outcome, error) {
	options, err := in.Variables.Options()
	if err != nil {
		return Outcome{}, err
	}
	vars, err := audit.Variables(in.Variables).Settings()
	if err != nil {
		return Outcome{}, err
	}
	in.Host = On(vars.Etcd.BinDir)
	settings := in.settings(vars, options)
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
		return in.remove(settings.MetricsFile)
	}
	schedule := cmp.Or(options.Schedule, settings.ownHour(string(vars.Etcd.Name)))
	if err := cmp.Or(checkAloneIn(vars.Kube), in.checkAlone(), checkSchedule(options.Schedule)); err != nil {
		return Outcome{}, err
	}
	changed, err := in.install(settings, schedule)
	done := Outcome{Present: true, Changed: changed, Schedule: schedule}
	for _, dir := range in.home().exposed() {
		done.Warnings = append(done.Warnings,
			fmt.Sprintf("%s: whoever can change %s can have the timer run a program as root; let only root write to it", vars.Etcd.Name, dir))
	}
	if err == nil && !in.CheckMode {
		done.Did, err = in.prove(len(changed) > 0)
	}
	return done, err
}

var plainPath = regexp.MustCompile(`^/[\w/.-]*$`)

func (in Install) settings(vars audit.Settings, options Options) Settings {
	settings := Settings{
		Variables: in.Variables.lasting(), APIServers: map[string]string{}, Daily: options.Schedule == "",
		MetricsFile: filepath.Join(cmp.Or(options.MetricsDir, ownMetricsDir), metricsName),
	}
	settings.FollowEtcd(vars.Etcd)
	settings.FollowKube(vars.Kube)
	earlier, _, _ := in.home().settings()
	for _, node := range in.ControlPlanes {
		switch name := node.Name(); {
		case name == string(vars.Kube.Name):
			settings.Variables["kube_override_hostname"] = node.NodeName()
		case node.Observed == nil && earlier.APIServers[name] != "":
			settings.APIServers[name] = earlier.APIServers[name]
		default:
			settings.APIServers[name] = node.APIServer()
		}
	}
	return settings
}

// ownHour gives each host ten minutes of the night to itself, so that the leaders' standbys do not restart together.
func (s Settings) ownHour(name string) string {
	turn := max(0, slices.Index(slices.Concat(s.ControlPlanes, s.Members), name))
	return time.Date(0, 1, 1, 3, 10*turn, 0, 0, time.UTC).Format("15:04")
}

const moveOver = "set auto_renew_certificates: false, and run `systemctl disable --now " + kubespraysUnit + "` on the control planes"

func checkAloneIn(vars inventory.Kube) error {
	if vars.KubeadmRenews {
		return finding.Refuse(finding.OtherTimer, moveOver, "refusing to install the timer: auto_renew_certificates is set, "+
			"and Kubespray's timer restarts the control plane with no lock and no gate")
	}
	return nil
}

func (h Host) checkAlone() error {
	if h.isEnabled(kubespraysUnit) {
		return finding.Refuse(finding.OtherTimer, moveOver,
			"refusing to run beside %s, which restarts the control plane with no lock and no gate", kubespraysUnit)
	}
	return nil
}

func (h Host) isEnabled(unit string) bool {
	links, _ := filepath.Glob(filepath.Join(h.UnitDir, "*.wants", unit))
	// A reset leaves Kubespray's link behind, leading nowhere.
	return slices.ContainsFunc(links, func(link string) bool {
		_, err := os.Stat(link)
		return err == nil
	})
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
	if err != nil {
		return changed, err
	}
	if _, err := os.Lstat(in.command()); err != nil {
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
		if !in.isEnabled(unit) || !runsAsWritten(unit) {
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

// runsAsWritten is false too where a run was killed between writing the unit and telling systemd.
func runsAsWritten(unit string) bool {
	shown, _ := command("systemctl", "show", "--property=ActiveState,NeedDaemonReload", unit)
	return strings.Contains(shown, "ActiveState=active") && !strings.Contains(shown, "NeedDaemonReload=yes")
}

func (in Install) remove(metricsFile string) (Outcome, error) {
	if earlier, installed, err := in.home().settings(); installed && err == nil && plainPath.MatchString(earlier.MetricsFile) {
		metricsFile = earlier.MetricsFile
	}
	present := func() []string {
		return slices.DeleteFunc(append(in.unitPaths(), string(in.home())), func(path string) bool {
			_, err := os.Lstat(path)
			return err != nil
		})
	}
	outcome := Outcome{Changed: present()}
	if len(outcome.Changed) == 0 || in.CheckMode {
		return outcome, nil
	}
	output, err := command("sh", "-c", in.cleanup(metricsFile))
	if left := present(); len(left) > 0 {
		outcome.Changed = slices.DeleteFunc(outcome.Changed, func(path string) bool { return slices.Contains(left, path) })
		err = fmt.Errorf("cannot remove %s: %s\nhint: run with --become", left[0], output)
	}
	return outcome, err
}

// command is bounded by systemd's own limits.
func command(program string, args ...string) (string, error) {
	return service.Run(context.Background(), nil, program, args...)
}
