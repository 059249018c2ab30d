package plan

import (
	"fmt"
	"slices"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/state"
)

// AfterKubespray decides whether a member takes a turn once Kubespray's role has written its files.
// Asked is true where that role wanted a restart. Without it, etcd_certs_restart applies.
func AfterKubespray(host Host, process state.EtcdProcess, asked bool, now time.Time) (turn bool, warnings []finding.Finding, err error) {
	drift, unknown := Drift(process, false, now)
	if !host.Vars.Managed() {
		drift, unknown = StartupDrift(process.Startup), nil
	}
	switch {
	// Kubespray has just started it, or found it running.
	case asked && !process.Running:
		return false, nil, finding.Refuse(finding.DriftUnknown,
			"if it runs on other ports, restart the members by hand, one at a time; else start it",
			"Kubespray asks for a restart of %s on %s, but nothing listens where %s says",
			process.Service, host.Name, host.Vars.EnvFile(process.Service))
	case !process.Running:
		return false, nil, nil
	case asked && len(drift) == 0 && !process.Startup.Compared:
		return false, nil, finding.Refuse(finding.DriftUnknown, "restart the members by hand, one at a time, and run again",
			"Kubespray asks for a restart of %s on %s, but the program that it runs cannot be compared with the one on disk",
			process.Service, host.Name)
	case asked || host.restartPolicy() != "never":
		return len(drift)+len(unknown) > 0, nil, nil
	case len(StartupDrift(process.Startup)) > 0:
		first := StartupDrift(process.Startup)[0]
		warnings = finding.One(first.Code, host.Name, "%s is not restarted, because %s: %s: %s",
			process.Service, host.whyNoRestart(), first.Path, first.Message)
	}
	return false, warnings, nil
}

// TurnRank sorts a roll: etcd before etcd-events, and in each an ailing member first and the leader last.
func TurnRank(process state.EtcdProcess) string {
	return fmt.Sprint(process.Service != "etcd", !process.Ailing(), process.Cluster.Leads())
}

// Version is a release of etcd, such as {3, 5, 26}.
type Version []int

// ParseVersion reads 3.5.26 or v3.5.26. It returns nil for anything else.
func ParseVersion(text string) Version {
	version := make(Version, 3)
	for _, format := range []string{"%d.%d.%d", "v%d.%d.%d"} {
		if _, err := fmt.Sscanf(text, format, &version[0], &version[1], &version[2]); err == nil {
			return version
		}
	}
	return nil
}

func (v Version) before(other ...int) bool { return slices.Compare(v, other) < 0 }

// PrepareUpgrade returns the settings with which a member must run once before it goes from one version to the other.
// etcd 3.6 panics on v2 requests in its log. With these, 3.5 takes no new ones and puts the old ones behind a snapshot.
func PrepareUpgrade(process state.EtcdProcess, from, to Version) (map[string]string, error) {
	if from == nil || !process.HasData || !from.before(3, 6) || to.before(3, 6) {
		return nil, nil
	}
	switch {
	// Earlier releases can hold removed members in their v3 store, which 3.6 would bring back to life.
	case from.before(3, 5, 26):
		return nil, finding.Refuse(finding.UpgradeUnsafe, "run once with etcd_version set to 3.5.26 or a later 3.5, then again with 3.6",
			"refusing to upgrade %s from %d.%d.%d: etcd 3.6 needs data that 3.5.26 or later has run on",
			process.Service, from[0], from[1], from[2])
	case !process.Running:
		return nil, finding.Refuse(finding.UpgradeUnsafe, "start it, or run once with the etcd_version that it has",
			"refusing to upgrade %s to 3.6: it is stopped, and must first run to clear its v2 log", process.Service)
	}
	return map[string]string{"ETCD_ENABLE_V2": "false", "ETCD_SNAPSHOT_COUNT": "1", "ETCD_MAX_SNAPSHOTS": "1", "ETCD_MAX_WALS": "1"}, nil
}
