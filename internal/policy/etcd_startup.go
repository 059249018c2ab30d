package policy

import (
	"regexp"
	"slices"
	"strings"
)

// Codes for a running etcd that was started with other settings, or from another program, than a restart would give it.
const (
	SettingsNotLoaded Code = "settings_not_loaded"
	BinaryNotLoaded   Code = "binary_not_loaded"
)

// Startup is how a process differs from what is on disk for its next start. It holds no value of any variable.
type Startup struct {
	EnvFile string `json:",omitempty"`
	// Differing names the variables that differ, and Edited is true if a file that sets any changed after the start.
	Differing []string `json:",omitempty"`
	Edited    bool     `json:",omitempty"`
	// Program is the binary, or the script that starts the container. Replaced means that it has other bytes now.
	Program            string `json:",omitempty"`
	Compared, Replaced bool   `json:",omitempty"`
}

// etcd reads these only when it has no data yet, or never. Kubespray changes them after a first install and for each new member.
var idleSetting = regexp.MustCompile(`^(ETCDCTL_.*|ETCD_INITIAL_(CLUSTER(_STATE|_TOKEN)?|ADVERTISE_PEER_URLS))$`)

// Settings names the differing variables that matter to a running member.
func (s Startup) Settings() []string {
	return slices.DeleteFunc(slices.Clone(s.Differing), idleSetting.MatchString)
}

// Drift leaves out settings that differed from the start: something overrides them, and would again.
func (s Startup) Drift() []Finding {
	var drift []Finding
	if s.Replaced {
		drift = because(BinaryNotLoaded, s.Program, "it differs from the program that is running")
	}
	if names := s.Settings(); s.Edited && len(names) > 0 {
		drift = append(drift, found(SettingsNotLoaded, s.EnvFile, "etcd runs with another %s", strings.Join(names, ", ")))
	}
	return drift
}

// ailing reports whether the member is known to be of no use to its cluster now.
func (p EtcdProcess) ailing() bool { return p.Cluster.Ailment(p.Cluster.Own()) != "" }

// awaitsKubespray reports that all the drift is in files that Kubespray is about to write again, perhaps to correct them.
// An ailing member that the others can spare does not wait, since Kubespray's health check would fail on it first.
func (p EtcdProcess) awaitsKubespray(drift []Finding) bool {
	urgent := p.ailing() && Gate(p.Service, p.Cluster) == nil
	return len(drift) > 0 && slices.Equal(drift, p.Startup.Drift()) && !urgent
}

// gateUntried keeps new settings or a new binary from a working member while another is down: they may be why it is.
func gateUntried(process EtcdProcess) error {
	untried, cluster := process.Startup.Drift(), process.Cluster
	if len(untried) == 0 || process.ailing() {
		return nil
	}
	for _, member := range cluster.Members {
		if ailment := cluster.Ailment(member); ailment != "" {
			hint := "read the log of " + member.Name + ", correct the setting or version, and start it; or remove that member; or " + allowOutageHint
			return Refuse(QuorumAtRisk, hint, "refusing to restart %s: %s %s, perhaps from the change that this member would load: %s",
				process.Service, member.Name, ailment, untried[0])
		}
	}
	return nil
}

// GateMember is Gate, and the stricter rule for a member that would load new settings or a new binary.
func GateMember(process EtcdProcess) error {
	if err := Gate(process.Service, process.Cluster); err != nil {
		return err
	}
	return gateUntried(process)
}
