package plan

import (
	"crypto/x509"
	"maps"
	"path"
	"slices"
	"strings"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
)

// PluginCAFile is a network plugin's link to etcd's CA.
const PluginCAFile = "ca_cert.crt"

// KubesprayRenewal is the service that Kubespray's timer starts.
const KubesprayRenewal = "k8s-certs-renew.service"

var publishedCAs = map[Publication]CA{ClusterInfo: ClusterCA, ClientCA: ClusterCA, RequestHeaderCA: FrontProxyCA}

func copyChange(does Action, path string, old, wanted pki.Certs) Change {
	return Change{
		Does: does, Path: path, CA: wanted, Before: describeCAs(old), After: describeCAs(wanted),
		Reasons: finding.One(finding.EmbeddedOldCA, path, "it holds other CAs than it should"),
	}
}

// copies keeps the host's other copies of the rotation's CAs in step.
func (r rotation) copies(node Node, wanted func(CA, Node) pki.Certs) []Change {
	return copiesOf(node, func(ca CA) pki.Certs {
		if !slices.Contains(r.rotated(), ca) {
			return nil
		}
		if ca == ClusterCA {
			return wanted(ca, r.controlPlanes[0])
		}
		return wanted(ca, node)
	})
}

// copiesOf passes over a CA for which nothing is wanted.
func copiesOf(node Node, wanted func(CA) pki.Certs) []Change {
	var changes []Change
	if file, cas := node.Observed.Use.Discovery, wanted(ClusterCA); file != nil && len(cas) > 0 && !sameCerts(file.Certs, cas) {
		changes = append(changes, copyChange(SetDiscovery, file.Path, file.Certs, cas))
	}
	for _, file := range node.Observed.Use.PluginCAs {
		if cas := wanted(EtcdCA); len(cas) > 0 && !sameCerts(file.Certs, cas) {
			changes = append(changes, copyChange(RelinkPluginCA, file.Path, file.Certs, cas))
		}
	}
	return changes
}

// publish writes the ConfigMaps that Kubernetes does not keep in step. An API server with a CA file
// of the operator's adds that file's CAs, so other CAs stay there.
func (r rotation) publish(phase string, wanted map[Publication]pki.Certs) (Round, error) {
	return r.job.publish(phase, wanted, func(ca CA, cert *x509.Certificate) bool {
		return r.standing.ledger.Keeps(cert) && !r.moves[ca].from.HasCA(cert)
	})
}

func (j job) publish(phase string, wanted map[Publication]pki.Certs, stays func(CA, *x509.Certificate) bool) (Round, error) {
	objects := j.objects()
	if len(wanted) > 0 && objects.Problem != "" {
		return j.proven(phase, []string{"cannot read the cluster's objects: " + objects.Problem})
	}
	var changes []Change
	for _, entry := range Publications {
		held, exists := objects.Published[entry]
		cas := wanted[entry]
		if !exists || len(cas) == 0 {
			continue
		}
		if entry != ClusterInfo {
			others := rules.Filter(held, func(cert *x509.Certificate) bool { return !cas.HasCA(cert) && stays(publishedCAs[entry], cert) })
			if cas = slices.Concat(cas, others); len(held) == len(cas) &&
				!slices.ContainsFunc(cas, func(ca *x509.Certificate) bool { return !held.Has(ca) }) {
				continue
			}
		}
		if !sameCerts(held, cas) {
			changes = append(changes, copyChange(Publish, string(entry), held, cas))
		}
	}
	return j.round(stance{phase: phase, does: "write the ConfigMaps", extent: filesAlone, beside: throughTheAPI(changes)})
}

func timerChange(does Action, why string) []Change {
	return []Change{
		{Does: does, Path: KubesprayRenewal, After: string(does) + "\n",
			Reasons: finding.One(finding.RotationFiles, KubesprayRenewal, "%s", why)},
	}
}

func holdTimer(node Node) []Change {
	if timer := node.Observed.Use.Timer; !timer.Installed || timer.Held {
		return nil
	}
	return timerChange(HoldTimer, "kubeadm's renewal would drop the chains and bundles that the rotation needs")
}

func releaseTimer(node Node) []Change {
	if timer := node.Observed.Use.Timer; !timer.DropIn && !timer.Held {
		return nil
	}
	return timerChange(ReleaseTimer, "the rotation is over")
}

// liveBackups removes the backups that hold a key which is still in use. Every edit of a kubeconfig makes one.
func liveBackups(node Node) []Change {
	host := node.Observed
	live := []pki.KeyID{host.material(AccountKeyFile).Key, host.Kubelet.Current.Key.ID}
	for _, credential := range host.Credentials {
		live = append(live, credential.Key.ID)
	}
	for _, pair := range host.Authorities {
		live = append(live, pair.Key.ID)
	}
	if serving := host.Kubelet.RotatingServing; serving != nil {
		live = append(live, serving.Certs.Key())
	}
	var changes []Change
	for _, path := range slices.Sorted(maps.Keys(host.Use.Backups)) {
		if slices.ContainsFunc(host.Use.Backups[path], func(key pki.KeyID) bool { return slices.Contains(live, key) }) {
			changes = append(changes, Change{
				Does: RemoveBackup, Path: path, Before: "a key in use\n",
				Reasons: finding.One(finding.RotationFiles, path, "it holds a key that is in use"),
			})
		}
	}
	return changes
}

// spentBackups removes the old keys of the CAs for which no host is to hold one.
func (r rotation) spentBackups(node Node) []Change {
	var changes []Change
	for _, ca := range rules.Filter(CAs, func(ca CA) bool { return r.Signer.signsLeavesOf(ca, r.standing.inUse(ca).Leaf()) }) {
		dir, name := path.Split(node.path(KeyFile(ca)))
		for _, backup := range slices.Sorted(maps.Keys(node.Observed.Use.Backups)) {
			if path.Dir(path.Dir(backup)) == path.Clean(dir) && strings.HasPrefix(path.Base(backup), name+"@") {
				reasons := finding.One(finding.SpentKey, backup, "no host is to hold a key of %s", CertFile(ca))
				changes = append(changes, Change{Does: RemoveBackup, Path: backup, Before: "a retired key\n", Reasons: reasons})
			}
		}
	}
	return changes
}

// allCopies is every edition of the CA that the host holds or has seen published.
func (h Host) allCopies(ca CA) pki.Certs {
	certs := slices.Clone(h.Authorities[ca].Cert.Certs)
	if objects := h.Use.Objects; objects != nil {
		for _, entry := range rules.Filter(Publications, func(entry Publication) bool { return publishedCAs[entry] == ca }) {
			certs = append(certs, objects.Published[entry]...)
		}
	}
	for _, n := range rules.Filter(h.Named, func(n Named) bool { return n.Flag().CA == ca }) {
		certs = append(certs, h.material(n.Holds).Certs...)
	}
	if ca != ClusterCA {
		return certs
	}
	if h.Use.Discovery != nil {
		certs = append(certs, h.Use.Discovery.Certs...)
	}
	for _, credential := range h.Credentials {
		if credential.Config != nil {
			certs = append(certs, credential.Config.CA...)
		}
	}
	return certs
}
