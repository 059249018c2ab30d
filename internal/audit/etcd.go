package audit

import (
	"fmt"
	"path"
	"slices"
	"strings"

	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/finding"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/state"
)

func (h *hostAudit) checkEtcd() {
	host := h.survey.etcdHost()
	findings, err := h.etcd.Check(host)
	if err != nil {
		h.badInventory(err)
	}
	for _, fault := range findings {
		// An operator who signs elsewhere keeps the key elsewhere.
		if !h.survey.ByHand || fault.Code != finding.CAKeyLost && fault.Code != finding.CAKeyMissing {
			code := fault.Code
			if slices.Contains(host.Report.Unmanaged, fault.Path) {
				code = finding.UnmanagedFile
			}
			h.add(h.severity(fault), fault, h.etcdRemedy(code))
		}
	}
	if host.Vars.IsMember() {
		for _, process := range host.Report.Processes {
			h.checkEtcdProcess(host, process)
		}
	} else if host.Report.Dir.CA.Key.Exists {
		h.strayCAKey(path.Join(host.Vars.CertDir, etcdplan.CAKeyFile), "a member")
	}
	h.checkEtcdClients(host)
	h.checkForeignKeys(host)
}

func (h *hostAudit) checkEtcdProcess(host etcdplan.Host, process state.EtcdProcess) {
	drift, doubts := etcdplan.Drift(process, host.Vars.Restart == "change", host.Report.Clock)
	h.process(process.Service, process.Running, drift, doubts)
	if !process.Running && !process.Crashes {
		severity, message := Warning, process.Service+" is stopped, so only its files were checked"
		// A host that audits itself does not see the other members.
		if !h.Alone && h.etcd.LacksQuorum(process.Service) {
			severity, message = Critical, process.Service+" is stopped, and its cluster has no quorum"
		}
		h.add(severity, finding.Finding{Code: finding.NotRunning, Message: message}, remedy{"systemctl start " + process.Service, "on that host"})
	}
	for _, fault := range etcdplan.CheckWorking("", process) {
		h.add(Critical, fault, remedy{"journalctl -u " + process.Service, "on every member; start those that are stopped, or mend the network"})
	}
	for _, fault := range slices.Concat(drift, doubts) {
		// Policy names the port. People look for the file.
		for _, port := range process.Ports() {
			if fault.Path != port.Address {
				continue
			}
			fault.Path, fault.Message = port.CA.Path, fmt.Sprintf("%s at %s: %s", process.Service, port.Address, fault.Message)
			if fault.Code == finding.SerialDiffers || fault.Code == finding.DriftUnknown {
				fault.Path = port.Pair.Cert.Path
			}
		}
		severity, fix := h.severity(fault), h.etcdRemedy(fault.Code)
		// A CA that was added beside the cluster's can wait. Without the cluster's own, every client is turned away.
		if ca := h.etcd.CA(); fault.Code == finding.CANotLoaded && ca != nil && process.Rejects(ca) {
			severity = Critical
		}
		if host.Vars.Restart == "never" && fix == (remedy{fix: h.playbook("etcd_certs.yml")}) {
			fix.fix += " -e etcd_certs_restart=drift"
		}
		h.add(severity, fault, fix)
	}
}

// checkEtcdClients finds the programs that read etcd's files only at start.
func (h *hostAudit) checkEtcdClients(host etcdplan.Host) {
	if host.HasStaleAPIServer() {
		fix := remedy{h.playbook("renew_etcd_ca.yml"), "it restarts the API servers one at a time, and renews the CA only if that is due"}
		if h.etcd.Rotating() || h.etcd.Refusal != nil {
			fix = h.etcdRemedy(finding.RotationOpen)
		}
		stale := finding.New(finding.FilesNewer, host.Report.Dir.CA.Cert.Path, "%s started before it changed", kubeplan.APIServer)
		h.process(kubeplan.APIServer, true, []finding.Finding{stale}, nil)
		h.add(Warning, stale, fix)
	}
	for _, plugin := range host.Plugins() {
		if slices.Contains(host.Report.StalePlugins, plugin.Name) {
			stale := finding.New(finding.PluginRestartNeeded, path.Join(plugin.CertDir, kubeplan.PluginCertFile),
				"%s started before its files changed", plugin.Name)
			h.process(strings.ToLower(plugin.Name), true, []finding.Finding{stale}, nil)
			h.add(Warning, stale, remedy{fix: "kubectl -n kube-system rollout restart " + plugin.Workloads})
		}
	}
}

func (h *hostAudit) checkForeignKeys(host etcdplan.Host) {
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
	held := finding.New(finding.ForeignKeys, host.Vars.CertDir,
		"it holds %s that it does not need, of %s", keys, some(slices.Compact(owners)))
	h.add(severity, held, h.etcdRemedy(finding.ForeignKeys))
}

// needsRecovery believes a host that is audited alone only about the CA's dates.
func (h *hostAudit) needsRecovery() bool {
	refusal := h.etcd.Refusal
	if refusal == nil || refusal.Code == finding.BadInventory {
		return false
	}
	return !h.Alone || refusal.Code == finding.CAExpired
}

func (h *hostAudit) cannotRenewCA() bool { return !h.Alone && h.etcd.CA() != nil && !h.etcd.CanRenew() }

func (h *hostAudit) etcdRemedy(code finding.Code) remedy {
	switch {
	case h.survey.ByHand:
		return remedy{h.playbook("audit.yml"), "cert_management is none, so repair it with your own tools, then audit again"}
	case code == finding.BadInventory:
		return remedy{h.playbook("audit.yml"), "correct the inventory, then audit again"}
	case code == finding.MemberUnknown:
		return remedy{h.playbook("audit.yml"), "add its host to the group etcd, or remove the member, then audit again"}
	case code == finding.OtherCluster:
		return remedy{h.playbook("audit.yml"), "take the host out of the inventory, then audit again"}
	case code == finding.UnmanagedFile:
		return remedy{h.playbook("audit.yml"), "make the path a link to its counterpart in etcd_cert_dir, or renew it yourself, then audit again"}
	case code == finding.ForeignKeys:
		return remedy{fix: h.playbook("etcd_certs.yml -e etcd_certs_prune=true")}
	case code == finding.PolicyDiffers:
		return remedy{h.playbook("etcd_certs.yml -e etcd_certs_enforce=true"), "only if the inventory's key type and lifetime are to be the rule"}
	case code == finding.UndeclaredPair:
		return remedy{h.playbook("etcd_certs.yml"), "first declare its client in etcd_certs_clients, or delete the pair"}
	case code == finding.UnusedKey:
		return remedy{h.playbook("rotate_etcd_ca.yml"), "first declare in etcd_certs_clients whoever does use it; the rotation shuts it out"}
	case code == finding.CAExtra:
		return remedy{h.playbook("etcd_certs.yml"), "if it is not meant to be there, remove it from ca.pem first"}
	case h.needsRecovery():
		return remedy{h.playbook("recover_etcd.yml"), "an ordinary run would refuse; with --check this says what it would do"}
	case code == finding.CAExpiring && h.cannotRenewCA():
		return remedy{fix: h.playbook("rotate_etcd_ca.yml")}
	case code == finding.CAExpiring:
		return remedy{fix: h.playbook("renew_etcd_ca.yml")}
	case code == finding.CAKeyLost && !h.Alone:
		return remedy{h.playbook("rotate_etcd_ca.yml"), "or restore ca-key.pem on one member"}
	case code == finding.RotationOpen:
		return remedy{fix: h.playbook("rotate_etcd_ca.yml")}
	default:
		return remedy{fix: h.playbook("etcd_certs.yml")}
	}
}
