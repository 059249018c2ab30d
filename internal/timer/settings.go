// Package timer lets a member or a control plane renew its own certificates, with no controller.
//
// It has no certificate logic. It asks the playbooks' planners about this one host, keeps of their answer only what is
// a renewal under the same key, subject and names, and hands that to the playbooks' executors. The rest it reports.
package timer

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"time"

	"clustercerts/internal/ansible"
	"clustercerts/internal/audit"
	"clustercerts/internal/certstore"
	"clustercerts/internal/finding"
	"clustercerts/internal/inventory"
)

// Options are the variables that only timer.yml reads.
type Options struct {
	State      string `json:"renew_timer_state" default:"present" validate:"oneof=present absent"`
	Schedule   string `json:"renew_timer_schedule"`
	MetricsDir string `json:"renew_timer_metrics_dir" validate:"omitempty,abspath"`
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

// Settings are all that the timer knows of the inventory.
type Settings struct {
	// These are from timer.yml. APIServers has the other control planes, by name. Daily is the default schedule.
	Variables   Variables
	APIServers  map[string]string
	MetricsFile string
	Daily       bool
	// The rest is from the last playbook run of any kind.
	Etcd, Kube             Thresholds
	Members, ControlPlanes []string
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

// FollowEtcd takes over what a survey of etcd was told.
func (s *Settings) FollowEtcd(vars inventory.Etcd) {
	s.Etcd = Thresholds{Validity: vars.Validity(), RenewBefore: time.Duration(vars.RenewBefore)}
	s.Members, s.ControlPlanes = vars.Cluster.Members(), vars.Cluster.ControlPlanes()
}

// FollowKube is FollowEtcd for Kubernetes.
func (s *Settings) FollowKube(vars inventory.Kube) {
	s.Kube = Thresholds{Validity: time.Duration(vars.Validity), RenewBefore: time.Duration(vars.RenewBefore)}
}

// decode gives the variables as the planners take them.
func (s Settings) decode() (audit.Settings, error) {
	vars, err := audit.Variables(s.Variables).Settings()
	vars.Etcd.Days, vars.Etcd.RenewBefore = int(s.Etcd.Validity/inventory.Day), s.margin(s.Etcd)
	vars.Kube.Validity, vars.Kube.RenewBefore = inventory.Duration(s.Kube.Validity), s.margin(s.Kube)
	vars.Etcd.Cluster = inventory.Groups{"etcd": s.Members, "kube_control_plane": s.ControlPlanes}
	return vars, err
}

// peers are the other API servers. One that came after timer.yml is known only by its name.
func (s Settings) peers(own inventory.Kube) []string {
	var peers []string
	for _, name := range s.ControlPlanes {
		if address, known := s.APIServers[name]; known {
			peers = append(peers, address)
		} else if name != string(own.Name) {
			peers = append(peers, own.APIServerAt(name))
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
	settingsFile = "settings.json"
	successFile  = "last-success"
	// markFile is never changed, so that only its removal wakes the unit that cleans up.
	markFile = "installed"
)

func (h Home) path(name string) string { return filepath.Join(string(h), name) }

func (h Home) settings() (settings Settings, installed bool, err error) {
	data, info, err := certstore.Read(h.path(settingsFile))
	if info == nil {
		return settings, false, err
	}
	if err := json.Unmarshal(data, &settings); err != nil {
		return settings, true, fmt.Errorf("%s is damaged: %w\nhint: run timer.yml", h.path(settingsFile), err)
	}
	return settings, true, nil
}
