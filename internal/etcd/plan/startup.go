package plan

import (
	"slices"
	"strings"

	"clustercerts/internal/finding"
	"clustercerts/internal/state"
)

// StartupDrift leaves out settings that differed from the start: something overrides them, and would again.
func StartupDrift(s state.Startup) []finding.Finding {
	var drift []finding.Finding
	if s.Replaced {
		drift = finding.One(finding.BinaryNotLoaded, s.Program, "it differs from the program that is running")
	}
	if names := s.Settings(); s.Edited && len(names) > 0 {
		drift = append(drift, finding.New(finding.SettingsNotLoaded, s.EnvFile, "etcd runs with another %s", strings.Join(names, ", ")))
	}
	return drift
}

// awaitsKubespray reports that all the drift is in files that Kubespray is about to write again, perhaps to correct them.
// An ailing member that the others can spare does not wait, since Kubespray's health check would fail on it first.
func awaitsKubespray(p state.EtcdProcess, drift []finding.Finding) bool {
	urgent := p.Ailing() && Gate(p) == nil
	return len(drift) > 0 && slices.Equal(drift, StartupDrift(p.Startup)) && !urgent
}

// gateUntried keeps new settings or a new binary from a working member while another is down: they may be why it is.
func gateUntried(process state.EtcdProcess) error {
	untried, cluster := StartupDrift(process.Startup), process.Cluster
	if len(untried) == 0 || process.Ailing() {
		return nil
	}
	for _, member := range cluster.Members {
		if ailment := cluster.Ailment(member); ailment != "" {
			hint := "read the log of " + member.Name + ", correct the setting or version, and start it; or remove that member; or "
			return finding.Refuse(finding.QuorumAtRisk, hint+process.Hints().AllowOutage,
				"refusing to restart %s: %s %s, perhaps from the change that this member would load: %s",
				process.Service, member.Name, ailment, untried[0])
		}
	}
	return nil
}

// GateMember is Gate, and the stricter rule for a member that would load new settings or a new binary.
func GateMember(process state.EtcdProcess) error {
	if err := Gate(process); err != nil {
		return err
	}
	return gateUntried(process)
}
