package plan

import (
	"path"
	"slices"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
)

// With flannel, or Cilium on CRDs, Kubespray gives every worker a key to all of etcd that nothing reads. No run issues or renews one.

// IsClient believes a worker's links and manifests only about a pair that it has: withLeaves gives it no first one.
func (h Host) IsClient() bool {
	return h.Vars.NeedsNodeCert() || h.Report != nil && (len(h.Report.Dir.PluginLinks) > 0 ||
		h.Vars.GetsStockNodeCert() && slices.Contains(h.Report.Referenced, NodeCert.CertName(h.Name)))
}

// isManaged is also true for such a worker with Kubespray's files: its ca.pem, and the system's copy of that, must lose a retired CA.
func (h Host) isManaged() bool {
	return len(h.kinds()) > 0 || h.Vars.Managed() && h.Vars.GetsStockNodeCert() && h.Report != nil &&
		(h.Report.Dir.CA.Cert.Exists || h.Report.Dir.Leaves[NodeCert].Cert.Exists)
}

// unusedKey is the path of a worker's key that one of the CAs lets in and that nothing here reads, or "". A member has the CA's key anyway.
func (h Host) unusedKey(cas pki.Certs, now time.Time) string {
	if !h.Vars.Managed() || h.trusted() || h.Client != nil || h.IsClient() || !h.Report.Dir.Leaves[NodeCert].Works(cas, now) {
		return ""
	}
	return path.Join(h.Vars.CertDir, NodeCert.KeyName(h.Name))
}

func (a Audit) checkUnusedKey(host Host) []finding.Finding {
	cas := a.w.known
	if len(cas) == 0 {
		cas = host.bundle()
	}
	if key := host.unusedKey(cas, a.w.now); key != "" {
		return finding.One(finding.UnusedKey, key, "no network plugin uses it, and it lets this worker's root read and write all of etcd")
	}
	return nil
}

// doomedKeys names the workers whose key a rotation leaves behind.
func (c Cluster) doomedKeys(dying pki.Certs) []finding.Finding {
	now := c.Now()
	workers := hostNames(rules.Filter(c.answered(), func(h Host) bool { return h.unusedKey(dying, now) != "" }))
	if len(workers) == 0 {
		return nil
	}
	return finding.One(finding.UnusedKey, finding.Some(workers), "no network plugin uses %s there, so it is not renewed, and "+
		"the phase retire shuts it out; if something else does, declare that in etcd_certs_clients", NodeCert.CertName("HOST"))
}
