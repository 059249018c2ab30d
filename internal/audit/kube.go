package audit

import (
	"path"
	"slices"
	"strings"
	"time"

	"clustercerts/internal/finding"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/rules"
)

func (h *hostAudit) checkKube() {
	node := h.survey.kubeNode()
	verdict, err := h.kube.Hosts[node.Name()], h.kube.BadVariables[node.Name()]
	if !node.Variables.IsControlPlane() {
		verdict, err = h.kube.CheckWorker(node, h.now)
	}
	if err != nil {
		h.badInventory(err)
		return
	}
	findings := slices.Concat(verdict.Warnings, verdict.Notes, verdict.Unenforced, verdict.Down, h.kubeCAFindings(node))
	for _, change := range verdict.Changes {
		findings = append(findings, slices.DeleteFunc(slices.Clone(change.Reasons), node.Observed.Predicts)...)
	}
	for _, name := range kubeplan.Components {
		process, present := node.Observed.Components[name]
		if !present {
			continue
		}
		var stale, doubts []finding.Finding
		if process.PID != 0 {
			stale, doubts = node.Observed.CheckComponent(name)
			stale = append(stale, kubeplan.CheckMemory(process, time.Duration(node.Variables.RenewBefore), node.Observed.Now)...)
		}
		// One that runs and does not work is never current.
		h.process(name, process.PID != 0, stale, append(rules.Filter(verdict.Down, func(f finding.Finding) bool { return f.Path == name }),
			doubts...))
		findings = slices.Concat(findings, stale, doubts)
	}
	for _, fault := range findings {
		switch fault.Code {
		case finding.ExternalEtcd:
			continue
		case finding.NotRunning:
			fault.Path, fault.Message = "", fault.Path+" is not running, so only its files were checked"
		case finding.OutOfService:
			fault.Path, fault.Message = "", fault.Path+" does not work: "+fault.Message
		case finding.NotJoined:
			fault.Path = ""
		}
		h.add(h.severity(fault), fault, h.kubeRemedy(fault.Code))
	}
	for _, blocked := range verdict.Blocked {
		h.add(h.severity(blocked.Finding), blocked.Finding, h.kubeRemedy(blocked.Cause))
	}
	h.checkSigningKeys(node)
	h.checkHolders(*node.Observed)
}

func (h *hostAudit) checkHolders(host kubeplan.Host) {
	if objects := host.Use.Objects; objects != nil && objects.Problem != "" {
		h.add(Warning, finding.Finding{Code: finding.NotInspected, Message: "Secrets and webhooks were not read: " + objects.Problem},
			remedy{h.playbook("kube_certs.yml"), "that repairs admin.conf; then audit again"})
	}
	holders, faults := host.StaleHolders(h.now)
	for i, holder := range holders {
		h.add(Warning, finding.New(finding.ObjectStale, holder.String(), "%s", faults[i]), remedy{holder.Edit(), "then restart its users"})
	}
}

// checkSigningKeys covers the keys that an ordinary run never touches. Paths in a command come from the inventory, never from a report.
func (h *hostAudit) checkSigningKeys(node kubeplan.Node) {
	dir := node.Variables.Paths().CertDir
	keys := []string{path.Join(dir, "sa.key")}
	for _, name := range kubeplan.CAs {
		pair, key := node.Observed.Authorities[name], path.Join(dir, string(name)+".key")
		switch keys = append(keys, key); {
		case !pair.Key.Exists:
		case !node.Variables.IsControlPlane():
			h.strayCAKey(key, "a control plane")
		case !slices.ContainsFunc(pair.Cert.Certs, pair.Key.ID.Fits):
			h.add(Critical, finding.Finding{Code: finding.KeyMismatch, Path: pair.Cert.Path, Message: "it is not for the key in " + key},
				remedy{h.playbook("audit.yml"), "restore the pair from another control plane or a backup, then audit again"})
		}
	}
	for _, entry := range h.survey.Observed.Entries {
		if unsafe := rules.CheckMode(entry.File, true); unsafe != nil && slices.Contains(keys, entry.Path) {
			h.add(Warning, unsafe[0], remedy{"chmod 600 " + finding.ShellWord(entry.Path), "on that host"})
		}
	}
}

// kubeCAFindings are the plan's, for each control plane that has the file. A disagreement goes to those that differ.
func (h *hostAudit) kubeCAFindings(node kubeplan.Node) []finding.Finding {
	var findings []finding.Finding
	for name, pair := range node.Observed.Authorities {
		for _, fault := range slices.Concat(h.kube.Findings, h.kube.Notes) {
			agrees := fault.Code == finding.CADisagreed && pair.Cert.Certs.HasCA(h.kube.Authorities[name].Cert)
			if node.Variables.IsControlPlane() && fault.Path == pair.Cert.Path && !agrees {
				findings = append(findings, fault)
			}
		}
	}
	slices.SortStableFunc(findings, func(a, b finding.Finding) int { return strings.Compare(a.Path, b.Path) })
	return findings
}

func (h *hostAudit) kubeRemedy(code finding.Code) remedy {
	fix := remedy{fix: h.playbook("kube_certs.yml")}
	switch code {
	case finding.CAExpired, finding.CAExpiring, finding.CAOutdated:
		fix = remedy{h.playbook("renew_kube_ca.yml"), "an intermediate or an external CA must first be renewed by its issuer"}
	case finding.RotationOpen, finding.CARetired:
		fix = remedy{h.playbook("rotate_kube_ca.yml") + " -e kube_certs_rotate_until=finish", "if rotate_all.yml was cut short, run that first"}
	case finding.CADisagreed, finding.CADiffers:
		fix.hint = "first copy the CA that the running cluster trusts to each host that lacks it"
	case finding.ExternalCA, finding.NotOurs, finding.TheirFile:
		fix.hint = "its issuer renews it; this then restarts its users"
	case finding.WouldNotStart:
		fix.hint = "first put that file back, or correct the flag"
	case finding.EncryptionUnreadable, finding.EncryptionNotLoaded, finding.EncryptionDiffers:
		fix = remedy{h.playbook("rotate_encryption_key.yml"), "or put back the file that the API servers have loaded; restart none before"}
	case finding.EncryptionStale, finding.EncryptionOpen:
		fix.fix = h.playbook("rotate_encryption_key.yml")
	case finding.UnusedKey:
		fix = remedy{h.playbook("rotate_kube_ca.yml -e kube_certs_rotate=etcd-ca"), "that shuts it out; deleted, Kubespray would fetch another"}
	case finding.StrayManifest:
		fix.hint = "first move one of the two out of that directory"
	case finding.ForeignCertificate, finding.NamesDropped:
		fix.hint = "first do what the message says"
	case finding.PolicyDiffers:
		fix = remedy{fix.fix + " -e kube_certs_enforce=true", "only if the inventory's key type and lifetime are to be the rule"}
	case finding.NotJoined:
		fix = remedy{h.playbook("audit.yml"), "join the host with Kubespray or take it out of the inventory, then audit again"}
	case finding.NotRunning, finding.OutOfService:
		fix.hint = "this brings it back if a certificate stopped it; otherwise see its log"
	}
	return fix
}
