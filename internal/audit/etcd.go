package audit

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"clustercerts/internal/policy"
)

func (h *hostAudit) checkEtcd() {
	host := h.survey.etcdHost()
	findings, err := h.etcd.Check(host)
	if err != nil {
		h.badInventory(err)
	}
	for _, finding := range findings {
		// An operator who signs elsewhere keeps the key elsewhere.
		if !h.survey.ByHand || finding.Code != policy.CAKeyLost && finding.Code != policy.CAKeyMissing {
			code := finding.Code
			if slices.Contains(host.Report.Unmanaged, finding.Path) {
				code = policy.UnmanagedFile
			}
			h.add(h.severity(finding), finding, h.etcdRemedy(code))
		}
	}
	if host.Vars.IsMember() {
		for _, process := range host.Report.Processes {
			h.checkEtcdProcess(host, process)
		}
	} else if host.Report.Dir.CA.Key.Exists {
		h.strayCAKey(path.Join(host.Vars.CertDir, policy.CAKeyFile), "a member")
	}
	h.checkEtcdClients(host)
	h.checkForeignKeys(host)
}

func (h *hostAudit) checkEtcdProcess(host policy.EtcdHost, process policy.EtcdProcess) {
	drift, doubts := policy.Drift(process, host.Vars.Restart == "change", host.Report.Clock)
	h.process(process.Service, process.Running, drift, doubts)
	if !process.Running {
		h.add(Warning, policy.Finding{Code: policy.NotRunning, Message: process.Service + " is stopped, so only its files were checked"},
			remedy{"systemctl start " + process.Service, "on that host"})
	}
	for _, finding := range slices.Concat(drift, doubts) {
		// Policy names the port. People look for the file.
		for _, port := range process.Ports() {
			if finding.Path != port.Address {
				continue
			}
			finding.Path, finding.Message = port.CA.Path, fmt.Sprintf("%s at %s: %s", process.Service, port.Address, finding.Message)
			if finding.Code == policy.SerialDiffers || finding.Code == policy.DriftUnknown {
				finding.Path = port.Pair.Cert.Path
			}
		}
		severity, fix := h.severity(finding), h.etcdRemedy(finding.Code)
		// A CA that was added beside the cluster's can wait. Without the cluster's own, every client is turned away.
		if ca := h.etcd.CA(); finding.Code == policy.CANotLoaded && ca != nil && process.Rejects(ca) {
			severity = Critical
		}
		if host.Vars.Restart == "never" && fix == (remedy{fix: h.playbook("etcd_certs.yml")}) {
			fix.fix += " -e etcd_certs_restart=drift"
		}
		h.add(severity, finding, fix)
	}
}

// checkEtcdClients finds the programs that read etcd's files only at start.
func (h *hostAudit) checkEtcdClients(host policy.EtcdHost) {
	if host.HasStaleAPIServer() {
		fix := remedy{h.playbook("renew_etcd_ca.yml"), "it restarts the API servers one at a time, and renews the CA only if that is due"}
		if h.etcd.Rotating() || h.etcd.Refusal != nil {
			fix = h.etcdRemedy(policy.RotationOpen)
		}
		stale := policy.Finding{Code: policy.FilesNewer, Path: host.Report.Dir.CA.Cert.Path, Message: policy.APIServer + " started before it changed"}
		h.process(policy.APIServer, true, []policy.Finding{stale}, nil)
		h.add(Warning, stale, fix)
	}
	for _, plugin := range host.Plugins() {
		if slices.Contains(host.Report.StalePlugins, plugin.Name) {
			stale := policy.Finding{
				Code: policy.PluginRestartNeeded, Path: path.Join(plugin.CertDir, policy.PluginCertFile), Message: plugin.Name + " started before its files changed",
			}
			h.process(strings.ToLower(plugin.Name), true, []policy.Finding{stale}, nil)
			h.add(Warning, stale, remedy{fix: "kubectl -n kube-system rollout restart " + plugin.Workloads})
		}
	}
}

func (h *hostAudit) checkForeignKeys(host policy.EtcdHost) {
	var owners []string
	for _, other := range host.Report.Dir.Copies {
		if other.HasKey {
			owners = append(owners, other.Host)
		}
	}
	if len(owners) == 0 {
		return
	}
	// Kubespray leaves these on every member, which has the CA's key anyway.
	severity, keys := Warning, counted(len(owners), "private key")
	if host.Vars.IsMember() {
		severity = Info
	}
	slices.Sort(owners)
	h.add(severity, policy.Finding{Code: ForeignKeys, Path: host.Vars.CertDir, Message: "it holds " + keys + " that it does not need, of " + some(slices.Compact(owners))},
		h.etcdRemedy(ForeignKeys))
}

func (h *hostAudit) etcdRemedy(code policy.Code) remedy {
	refusal := h.etcd.Refusal
	switch {
	case h.survey.ByHand:
		return remedy{h.playbook("audit.yml"), "cert_management is none, so repair it with your own tools, then audit again"}
	case code == policy.BadInventory:
		return remedy{h.playbook("audit.yml"), "correct the inventory, then audit again"}
	case code == policy.MemberUnknown:
		return remedy{h.playbook("audit.yml"), "add its host to the group etcd, or remove the member, then audit again"}
	case code == policy.OtherCluster:
		return remedy{h.playbook("audit.yml"), "take the host out of the inventory, then audit again"}
	case code == policy.UnmanagedFile:
		return remedy{h.playbook("audit.yml"), "make the path a link to its counterpart in etcd_cert_dir, or renew it yourself, then audit again"}
	case code == ForeignKeys:
		return remedy{fix: h.playbook("etcd_certs.yml -e etcd_certs_prune=true")}
	case code == policy.CAExtra:
		return remedy{h.playbook("etcd_certs.yml"), "if it is not meant to be there, remove it from ca.pem first"}
	case refusal != nil && refusal.Code != policy.BadInventory && (!h.Alone || refusal.Code == policy.CAExpired):
		return remedy{h.playbook("recover_etcd.yml"), "an ordinary run would refuse; with --check this says what it would do"}
	case code == policy.CAExpiring && !h.Alone && h.etcd.CA() != nil && !h.etcd.CanRenew():
		return remedy{fix: h.playbook("rotate_etcd_ca.yml")}
	case code == policy.CAExpiring:
		return remedy{fix: h.playbook("renew_etcd_ca.yml")}
	case code == policy.CAKeyLost && !h.Alone:
		return remedy{h.playbook("rotate_etcd_ca.yml"), "or restore ca-key.pem on one member"}
	case code == policy.RotationOpen:
		return remedy{fix: h.playbook("rotate_etcd_ca.yml")}
	default:
		return remedy{fix: h.playbook("etcd_certs.yml")}
	}
}
