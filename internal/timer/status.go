package timer

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"clustercerts/internal/ansible"
	"clustercerts/internal/finding"
	"clustercerts/internal/inventory"
	"clustercerts/internal/pki"
)

// Policy has, by variable, the values that decide what a timer does, in one spelling. Every playbook works them out alike.
type Policy map[string]string

// EtcdPolicy is the part that a survey of etcd knows.
func EtcdPolicy(vars inventory.Etcd) Policy {
	return Policy{
		"certificates_duration": fmt.Sprint(vars.Days), "etcd_certs_renew_before": span(vars.RenewBefore),
		"etcd_certs_restart": vars.Restart, "etcd_cert_dir": filepath.Clean(vars.CertDir),
		"groups.etcd": list(vars.Cluster.Members()), "groups.kube_control_plane": list(vars.Cluster.ControlPlanes()),
	}
}

// KubePolicy is the part that a survey of Kubernetes knows.
func KubePolicy(vars inventory.Kube) Policy {
	if !vars.IsControlPlane() {
		return Policy{}
	}
	return Policy{
		"kube_cert_validity_period": span(vars.Validity), "kube_certs_renew_before": span(vars.RenewBefore),
		"kube_cert_dir": vars.Paths().CertDir, "kube_apiserver_port": fmt.Sprint(vars.Port), "ip": vars.IP, "access_ip": vars.AccessIP,
	}
}

// Policy is what timer.yml would set. It leaves out the timer's own variables where they are not given, since people pass those with -e.
func (v Variables) Policy() Policy {
	settings, err := v.settings()
	if err != nil {
		return nil
	}
	policy := settings.policy()
	maps.DeleteFunc(policy, func(name, value string) bool { return strings.HasPrefix(name, "renew_timer_") && value == "" })
	return policy
}

func (s Settings) policy() Policy {
	vars, _ := s.stored()
	options, _ := s.Variables.Options()
	var clients []string
	for _, client := range s.Clients {
		clients = append(clients, filepath.Join(client.Dir, client.Stem()))
	}
	policy := Policy{
		"renew_timer_schedule": options.Schedule, "renew_timer_metrics_dir": options.MetricsDir, "etcd_certs_clients": list(clients),
	}
	maps.Copy(policy, EtcdPolicy(vars.Etcd))
	maps.Copy(policy, KubePolicy(vars.Kube))
	return policy
}

func list(names []string) string { return strings.Join(slices.Sorted(slices.Values(names)), ", ") }

func span(length inventory.Duration) string {
	switch d := time.Duration(length); {
	case d == 0:
		return ""
	case d%inventory.Day == 0:
		return fmt.Sprintf("%dd", d/inventory.Day)
	default:
		return d.String()
	}
}

// differences words each value of wanted that is another here. The format gets the variable, this value and the wanted one.
func (p Policy) differences(wanted Policy, format string) []string {
	var lines []string
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		if p[name] != wanted[name] {
			lines = append(lines, fmt.Sprintf(format, name, cmp.Or(p[name], "(not set)"), cmp.Or(wanted[name], "(not set)")))
		}
	}
	return lines
}

// valuesChangedBy has the policy for a new timer, and for any other whatever is stored differently.
func (h Home) valuesChangedBy(next Settings) []string {
	earlier, installed, err := h.settings()
	if !installed || err != nil {
		return Policy{}.differences(next.policy(), "%[1]s: %[3]s")
	}
	before, after := earlier.values(), next.values()
	for name := range before {
		after[name] += ""
	}
	return before.differences(after, "%s: %s -> %s")
}

func (s Settings) values() Policy {
	values := Policy{}
	for name, value := range s.Variables {
		text, _ := json.Marshal(value) //nolint:errchkjson // It came from JSON.
		if values[name] = strings.Trim(string(text), `"`); name == "etcd_certs_restart_command" {
			values[name] = fmt.Sprintf("(a command of %d characters)", len(values[name])) // It may hold a secret.
		}
	}
	for name, address := range s.APIServers {
		values["the API server of "+name] = address
	}
	maps.Copy(values, s.policy())
	return values
}

// Faults says where an installed timer is behind this program or the policy, or has not succeeded. It changes nothing.
func (h Host) Faults(wanted Policy) []finding.Finding {
	home := h.home()
	settings, installed, err := home.settings()
	if !installed {
		return nil
	}
	var faults []finding.Finding
	behind := func(format string, args ...any) {
		faults = append(faults, finding.New(finding.TimerBehind, timerUnit, format, args...))
	}
	if err != nil {
		behind("its settings are damaged")
	} else if lines := settings.policy().differences(wanted, "%s is %s for the timer, and %s for this run"); lines != nil {
		behind("%s", strings.Join(lines, "; "))
	}
	if self, err := os.ReadFile("/proc/self/exe"); err == nil && !(file{home.path(programFile), self, 0o700}).isCurrent() {
		behind("its program is from another release or build than this run's")
	}
	if unit := h.machine.unit(timerUnit); !unit.active {
		behind("it is stopped")
	} else if !unit.enabled {
		behind("it is disabled, so it will not start at the next boot")
	}
	return append(faults, home.lastRuns(settings)...)
}

// lastRuns finds nothing while the timer succeeds. Only on the default schedule is it known how often that should be.
func (h Home) lastRuns(settings Settings) []finding.Finding {
	const patience = 2 * inventory.Day
	switch failure, success := h.lastFailure(), h.lastSuccess(); {
	case failure != "":
		return finding.One(finding.TimerFailed, timerUnit, "its last run failed: %.500s", strings.Join(strings.Fields(failure), " "))
	case success == 0:
		return finding.One(finding.TimerFailed, timerUnit, "no run of it has succeeded")
	case settings.Daily && time.Since(time.Unix(success, 0)) > patience:
		return finding.One(finding.TimerFailed, timerUnit, "no run of it has succeeded since %s", pki.Date(time.Unix(success, 0)))
	default:
		return nil
	}
}

// Remind warns of the timer's faults. The surveys call it, so that it costs a run no task of its own.
func Remind(task *ansible.Task, host inventory.HostName, wanted Policy) {
	if task.Caller.BinDir != "" {
		remind(task, host, On(task.Caller.BinDir).Faults(wanted)...)
	}
}

// RemindOf warns of a declared client on a member whose timer does not know it.
func RemindOf(task *ansible.Task, client inventory.EtcdClient) {
	settings, _, _ := HomeIn(task.Caller.BinDir).settings()
	if slices.Contains(settings.Members, string(client.Host)) && !slices.Contains(settings.Clients, client) {
		remind(task, client.Host, finding.New(finding.TimerBehind, timerUnit, "it does not know %s as it is declared now", client.Stem()))
	}
}

func remind(task *ansible.Task, host inventory.HostName, faults ...finding.Finding) {
	for _, fault := range faults {
		task.Warn("%s: %s; only timer.yml changes the timer", host, fault)
	}
}
