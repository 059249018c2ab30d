package audit

import (
	"cmp"
	"crypto/rsa"
	"slices"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
)

// urgentDays is when a renewal that is due becomes critical.
const urgentDays = 14

// remedy is a Finding's Fix and Hint.
type remedy struct{ fix, hint string }

func (j *judge) playbook(name string) string { return j.Playbooks + name }

func (h *hostAudit) severity(f finding.Finding) Severity {
	file := h.file(f.Path)
	ending := slices.Contains([]finding.Code{finding.RenewalDue, finding.CAExpiring, finding.MemoryDue, finding.TheirFile}, f.Code)
	outdated := ending || f.Code == finding.Expired || f.Code == finding.SerialDiffers
	switch {
	case f.Code.Severity() == finding.Info:
		return Info
	// Kubespray never renews the first, and nothing can verify it. No program of the cluster reads the second.
	case file.class == selfSigned && outdated, file.class == rootConfig:
		return Warning
	case f.Code.Severity() == finding.Critical, ending && len(file.Certificates) > 0 && file.Certificates[0].DaysLeft < urgentDays:
		return Critical
	default:
		return Warning
	}
}

// checkCertificates covers what no playbook acts on: short keys, and the end of copies and of certificates that others renew.
func (h *hostAudit) checkCertificates() {
	for _, file := range h.Files {
		linkedAlias := file.Link != "" && file.class == etcdAlias
		if !file.InUse || len(file.Certificates) == 0 || linkedAlias {
			continue
		}
		first := file.Certificates[0]
		cert, end := first.cert, finding.Finding{Code: finding.Expired, Path: file.Path}
		isCA := file.class == etcdCA || file.class == kubeCA || first.Embedded == "cluster"
		if key, isRSA := cert.PublicKey.(*rsa.PublicKey); isRSA && key.N.BitLen() < 2048 && first.Embedded != "cluster" {
			h.add(Warning, finding.New(finding.WeakKey, file.Path, "its key is only %s", first.KeyType), h.newKey(file, isCA))
		}
		switch {
		case first.DaysLeft < 0:
			end.Message = "it expired on " + pki.Date(cert.NotAfter)
		case first.DaysLeft < urgentDays && rules.NearEnd(cert, 0, h.now):
			end.Code, end.Message = finding.RenewalDue, "it ends on "+pki.Date(cert.NotAfter)
		default:
			continue
		}
		// The planners speak for the cluster's CAs. A finding for each copy would only repeat it.
		reported := h.has(file.Path, finding.Expired, finding.RenewalDue, finding.CAExpired, finding.CAExpiring, finding.ForeignCertificate,
			finding.MemoryDue, finding.TheirFile)
		if !reported && !slices.ContainsFunc(file.Certificates, h.isClusterCA) {
			h.add(h.severity(end), end, h.renewal(file, isCA))
		}
	}
}

func (j *judge) isClusterCA(described Certificate) bool {
	cas := pki.Certs{j.etcd.CA()}
	for _, authority := range j.kube.Authorities {
		cas = append(cas, authority.Cert)
	}
	return cas.Has(described.cert)
}

func (h *hostAudit) strayCAKey(path, holder string) {
	h.add(Warning, finding.Finding{Code: finding.ForeignKeys, Path: path, Message: "it is a CA's key, which only " + holder + " needs"},
		remedy{"rm " + finding.ShellWord(path), "on that host, once you have seen that " + holder + " has it"})
}

func (h *hostAudit) renewal(file File, isCA bool) remedy {
	switch {
	case file.class == rotatingServing:
		return remedy{"kubectl get csr", "approve the kubelet's pending request"}
	case h.isEtcds(file) && isCA:
		return h.etcdRemedy(finding.CAExpiring)
	case h.isEtcds(file):
		return h.etcdRemedy(finding.Expired)
	case isCA:
		return h.kubeRemedy(finding.CAExpiring)
	default:
		return h.kubeRemedy(finding.Expired)
	}
}

func (h *hostAudit) newKey(file File, isCA bool) remedy {
	const size = "set certificates_key_size to 2048 or more"
	switch {
	case h.isEtcds(file) && isCA:
		return remedy{h.playbook("rotate_etcd_ca.yml"), size}
	case h.isEtcds(file):
		return remedy{h.playbook("etcd_certs.yml -e force_etcd_cert_refresh=true"), size}
	case isCA:
		return h.kubeRemedy(finding.CAExpiring)
	default:
		return remedy{h.playbook("kube_certs.yml"), "move " + cmp.Or(file.Key, file.Path) + " away, since a renewal keeps the key"}
	}
}

func (h *hostAudit) isEtcds(file File) bool {
	return slices.Contains([]class{etcdLeaf, etcdCA, etcdAlias}, file.class) || file.class == pluginLink && h.survey.Etcd.Managed()
}
