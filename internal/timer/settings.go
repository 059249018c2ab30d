// Package timer lets a member or a control plane renew its own certificates, with no controller: on a schedule, or by hand.
//
// It has no certificate logic. It asks the playbooks' planners about this one host, keeps of their answer only what is
// a renewal under the same key, subject and names, and hands that to the playbooks' executors. For a person it also keeps
// the repair of a damaged leaf. The rest it reports.
package timer

import (
	"cmp"
	"encoding/json"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"time"

	"clustercerts/internal/ansible"
	"clustercerts/internal/audit"
	"clustercerts/internal/files/certstore"
	"clustercerts/internal/finding"
	"clustercerts/internal/inventory"
	"clustercerts/internal/rules"
)

// Options are the variables that timer.yml reads besides the surveys'.
type Options struct {
	State      string `json:"renew_timer_state" default:"present" validate:"oneof=present absent"`
	Schedule   string `json:"renew_timer_schedule"`
	MetricsDir string `json:"renew_timer_metrics_dir" validate:"omitempty,abspath"`
	Cluster    string `json:"certs_cluster_name"`

	Clients []inventory.EtcdClient `json:"etcd_certs_clients" validate:"dive"`
}

// Variables are a host's inventory variables.
type Variables map[string]any

// Parts are the structs that Variables fills. The action plugin reads the options of each.
func (Variables) Parts() []reflect.Type {
	return append(audit.Variables{}.Parts(), reflect.TypeFor[Options]())
}

// Options are the timer's own among them.
func (v Variables) Options() (options Options, err error) {
	err = ansible.Variables(v).Fill(&options)
	return options, err
}

// lasting leaves out what was meant for one run, such as force or an allowed outage, and whatever may hold a secret.
func (v Variables) lasting() Variables {
	ours := []string{"etcd_certs_env_dir", "etcd_certs_restart", "etcd_certs_restart_command", "etcd_certs_restart_timeout"}
	elsewhere := []string{"force_etcd_cert_refresh", "etcd_cluster_setup", "groups", "kube_cert_validity_period"}
	kept := maps.Clone(v)
	maps.DeleteFunc(kept, func(name string, _ any) bool {
		isOurs := strings.HasPrefix(name, "etcd_certs_") || strings.HasPrefix(name, "kube_certs_")
		return isOurs && !slices.Contains(ours, name) || slices.Contains(elsewhere, name)
	})
	return kept
}

// Settings are all that the timer knows of the inventory. Only timer.yml writes them.
type Settings struct {
	Variables Variables
	// APIServers has the other control planes, by name.
	APIServers  map[string]string
	MetricsFile string
	// Daily is the default schedule.
	Daily                  bool
	Etcd, Kube             Thresholds
	Members, ControlPlanes []string
	// Clients are the declared clients on this member.
	Clients []inventory.EtcdClient `json:",omitempty"`
}

// settings lacks only what the other control planes have to tell.
func (v Variables) settings() (Settings, error) {
	options, badOption := v.Options()
	vars, err := audit.Variables(v).Settings()
	isOwn := func(client inventory.EtcdClient) bool { return client.Host == vars.Etcd.Name && vars.Etcd.IsMember() }
	return Settings{
		Variables: v.lasting(), APIServers: map[string]string{}, Daily: options.Schedule == "",
		MetricsFile: filepath.Join(cmp.Or(options.MetricsDir, ownMetricsDir), metricsName),
		Etcd:        Thresholds{Validity: vars.Etcd.Validity(), RenewBefore: time.Duration(vars.Etcd.RenewBefore)},
		Kube:        Thresholds{Validity: time.Duration(vars.Kube.Validity), RenewBefore: time.Duration(vars.Kube.RenewBefore)},
		Members:     vars.Etcd.Cluster.Members(), ControlPlanes: vars.Etcd.Cluster.ControlPlanes(),
		Clients: rules.Filter(options.Clients, isOwn),
	}, cmp.Or(badOption, err)
}

// Thresholds say when a certificate is renewed, and for how long.
type Thresholds struct{ Validity, RenewBefore time.Duration }

// dailyMargin lets a daily timer miss two runs.
const dailyMargin = 3 * inventory.Day

// margin is RenewBefore, unless that would let a certificate end between two daily runs.
func (s Settings) margin(t Thresholds) inventory.Duration {
	if s.Daily && cmp.Or(t.RenewBefore, t.Validity/3) < dailyMargin {
		return inventory.Duration(dailyMargin)
	}
	return inventory.Duration(t.RenewBefore)
}

func (s Settings) checkOftenEnough() error {
	if shortest := min(s.Etcd.Validity, s.Kube.Validity); s.Daily && shortest < dailyMargin {
		return finding.Refuse(finding.BadInventory, "set renew_timer_schedule, such as hourly, and run timer.yml",
			"new certificates last only %s, and the timer runs once a day", shortest)
	}
	return nil
}

// stored gives the variables as the inventory had them.
func (s Settings) stored() (audit.Settings, error) {
	vars, err := audit.Variables(s.Variables).Settings()
	vars.Etcd.Days, vars.Etcd.RenewBefore = int(s.Etcd.Validity/inventory.Day), inventory.Duration(s.Etcd.RenewBefore)
	vars.Kube.Validity, vars.Kube.RenewBefore = inventory.Duration(s.Kube.Validity), inventory.Duration(s.Kube.RenewBefore)
	vars.Etcd.Cluster = inventory.Groups{"etcd": s.Members, "kube_control_plane": s.ControlPlanes}
	return vars, err
}

// decode gives them as the planners are to take them.
func (s Settings) decode() (audit.Settings, error) {
	vars, err := s.stored()
	vars.Etcd.RenewBefore, vars.Kube.RenewBefore = s.margin(s.Etcd), s.margin(s.Kube)
	return vars, err
}

// peers are the other API servers, by name. One that has no stored address is reached by that name.
func (s Settings) peers(own inventory.Kube) map[string]string {
	peers := map[string]string{}
	for _, name := range s.ControlPlanes {
		if name != string(own.Name) {
			peers[name] = cmp.Or(s.APIServers[name], own.APIServerAt(name))
		}
	}
	return peers
}

func (s Settings) encode() []byte {
	encoded, _ := json.MarshalIndent(s, "", "  ") //nolint:errchkjson // It came from JSON.
	return append(encoded, '\n')
}

// Home is the timer's directory. It is below one that Kubespray's reset.yml removes.
type Home string

// HomeIn is the home under this bin_dir.
func HomeIn(binDir string) Home { return Home(filepath.Join(binDir, "etcd-scripts", "timer")) }

const (
	programFile  = "clustercerts"
	settingsFile = "policy.json"
	// formerSettingsFile is an earlier release's. Wherever its surveys find that name, they put their own program and thresholds in place.
	formerSettingsFile = "settings.json"
	successFile        = "last-success"
	// failureFile says why the last run failed, if it did.
	failureFile  = "last-failure"
	replacedFile = "replaced.json"
	// markFile is never changed, so that only its removal wakes the unit that cleans up.
	markFile = "installed"
)

func (h Home) path(name string) string { return filepath.Join(string(h), name) }

// settings prefers the former file: timer.yml removes it, so where it exists it is the later one.
func (h Home) settings() (settings Settings, installed bool, err error) {
	for _, name := range []string{formerSettingsFile, settingsFile} {
		data, info, err := certstore.Read(h.path(name))
		switch {
		case err != nil:
			return settings, false, err
		case info == nil:
			continue
		}
		if err = json.Unmarshal(data, &settings); err == nil {
			_, err = settings.stored()
		}
		if err != nil {
			err = finding.Refuse(finding.TimerBehind, "run timer.yml", "%s is damaged: %v", h.path(name), err)
		}
		return settings, true, err
	}
	return settings, false, nil
}
