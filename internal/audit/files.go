package audit

import (
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	etcdplan "clustercerts/internal/etcd/plan"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

// class is what the checks know of a file. The label beside it is only for people.
type class int

const (
	otherFile class = iota
	etcdLeaf
	etcdCA
	etcdAlias
	kubeCA
	pluginLink
	selfSigned
	rotatingServing
	rootConfig
)

// about is a file's class, Kind, Purpose and Users.
type about struct {
	class                class
	kind, purpose, users string
}

func aboutEtcd(kind etcdplan.Kind) about {
	row := kind.Row()
	return about{etcdLeaf, row.Label, row.Purpose, row.Users}
}

func (h *hostAudit) listFiles() {
	observed := h.survey.Observed
	entries := map[string]state.CertFile{}
	for _, entry := range observed.Entries {
		entries[entry.Path] = entry
	}
	if observed.Etcd != nil {
		h.listEtcd(*observed.Etcd, entries)
	}
	if observed.Kube != nil {
		h.listKube(*observed.Kube)
	}
	h.listOthers(entries)
}

func (h *hostAudit) listEtcd(report etcdplan.Report, entries map[string]state.CertFile) {
	dir := report.Dir
	h.list(dir.CA, about{etcdCA, "etcd CA", "Signs the certificates of etcd and of its clients",
		"etcd, kube-apiserver, etcdctl and a network plugin that uses etcd"})
	h.list(dir.Next, about{etcdCA, "etcd next CA", "The CA that a rotation is moving to", "rotate_etcd_ca.yml"})
	h.list(state.Pair{Cert: dir.Retiring}, about{etcdCA, "etcd retiring CA", "The CA that a rotation is leaving", "rotate_etcd_ca.yml"})
	for _, kind := range etcdplan.Kinds {
		// A host may keep a node pair that it has no use for, and which no run would renew.
		if file := h.list(dir.Leaves[kind], aboutEtcd(kind)); kind == etcdplan.NodeCert && !h.survey.etcdHost().IsClient() {
			file.InUse, file.Users = false, "nothing"
		}
	}
	if client := h.survey.client; client != nil {
		kind := etcdplan.ClientKind(client.EtcdClient)
		h.list(dir.Leaves[kind], aboutEtcd(kind))
	}
	for _, host := range slices.Sorted(maps.Keys(dir.Aliases)) {
		h.list(dir.Aliases[host], about{etcdAlias, "etcd client alias",
			"Lets this host into etcd where kubeadm's configuration names the files of " + host, kubeplan.APIServer})
	}
	// A member may be set up with files from anywhere.
	member := etcdplan.MemberCert.Row()
	for _, process := range report.Processes {
		for _, port := range process.Ports() {
			h.list(port.Pair, about{etcdLeaf, member.Label, member.Purpose, process.Service})
			h.list(state.Pair{Cert: port.CA}, about{etcdCA, "etcd CA", "Says which clients and members are let in", process.Service})
		}
	}
	for _, link := range dir.PluginLinks {
		is := aboutPluginLink(link.Source)
		if link.Source == etcdplan.CAFile {
			is.class, is.kind = etcdCA, "etcd CA"
		}
		if path.Base(link.Path) != kubeplan.PluginKeyFile {
			h.list(pairOf(link.Path, entries), is)
		}
	}
	trusted := h.list(state.Pair{Cert: dir.TrustStore}, about{otherFile, "trust store",
		"Kubespray's copy of etcd's CA among the system's CAs", "any program that trusts the system's CAs"})
	trusted.InUse = false
}

func aboutPluginLink(source string) about {
	return about{pluginLink, "network plugin", "A hard link to " + source + " that the plugin's pods can mount", "Calico or Cilium"}
}

func (h *hostAudit) listKube(host kubeplan.Host) {
	for _, ca := range kubeplan.CAs {
		is := kubeplan.AboutCA[ca]
		h.list(host.Authorities[ca], about{kubeCA, is.Label, is.Purpose, is.Users})
	}
	for _, kind := range host.Kinds() {
		if credential, exists := host.Credentials[kind.ID()]; exists {
			h.listCredential(kind, credential)
		}
	}
	for _, n := range rules.Filter(host.Named, func(n kubeplan.Named) bool { return n.IsElsewhere() && !host.IsEtcdsOwn(n) }) {
		h.listNamed(host, n)
	}
	for _, n := range rules.Filter(host.Named, func(n kubeplan.Named) bool { return len(n.Logins)+len(n.Trusts) > 0 }) {
		file := h.list(state.Pair{Cert: state.CertFile{File: state.File{Path: n.Path, Exists: true}}},
			about{otherFile, "webhook kubeconfig", "Lets the API server into a webhook", n.Component})
		file.Certificates = append(h.describe(n.Logins, "user", ""), h.describe(n.Trusts, "cluster", "")...)
	}
	if memory := host.Components[kubeplan.APIServer].Memory; len(memory) > 0 {
		h.list(state.Pair{Cert: state.CertFile{File: state.File{Path: kubeplan.MemoryPath, Exists: true}, Certs: memory}},
			about{otherFile, "apiserver loopback", "The API server makes it at its start, and calls itself with it", kubeplan.APIServer})
	}
	login := about{otherFile, "kubelet login", "The kubelet's login, which it renews by itself", kubeplan.Kubelet}
	h.list(host.Kubelet.Current, login).InUse = false
	if serving := host.Kubelet.RotatingServing; serving != nil {
		purpose := kubeplan.KindNamed(kubeplan.KubeletCert).Purpose
		h.list(state.Pair{Cert: *serving}, about{rotatingServing, "kubelet serving", purpose, kubeplan.Kubelet})
	}
	for _, root := range host.Kubeconfigs {
		h.list(state.Pair{Cert: state.CertFile{File: root.File}},
			about{rootConfig, "root's kubeconfig", "Root's copy of the administrator's login", "kubectl"})
		file := &h.Files[h.listed[plain(root.Path)]]
		for _, context := range root.Contexts {
			// Other clusters' logins are not this audit's business.
			if context.Client.Issuer(host.Authorities[kubeplan.ClusterCA].Cert.Certs) != nil {
				file.Certificates = append(file.Certificates, h.describe(context.Client, "user", context.User)...)
			}
		}
	}
	for _, copied := range host.PluginCopies {
		h.list(copied, aboutPluginLink(kubeplan.EtcdClientCert+".crt"))
	}
}

func (h *hostAudit) listNamed(host kubeplan.Host, n kubeplan.Named) {
	if n.IsTheirs() {
		h.listCredential(n.Kind(), host.Credentials[n.Holds])
		return
	}
	held, exists := host.Material(n.Holds)
	pair := state.Pair{Cert: state.CertFile{File: state.File{Path: n.Holds, Exists: exists}, Certs: held.Certs}}
	pair.Key.File = state.File{Path: n.KeyHolds, Exists: path.IsAbs(n.KeyHolds)}
	h.list(pair, about{kubeCA, n.Option, "Named by " + n.String(), n.Component})
}

func (h *hostAudit) listCredential(kind kubeplan.Kind, credential state.Credential) {
	is := about{otherFile, kind.Name, kind.Purpose, kind.Users}
	switch leaf := credential.Leaf(); {
	case kind.Name == kubeplan.KubeletConf:
		is.kind = "kubelet login"
	case kind.Name == kubeplan.KubeletCert && leaf != nil && strings.Contains(leaf.Issuer.CommonName, kubeplan.ThrowawayMark):
		is.class, is.kind, credential.Cert.Certs = selfSigned, "kubelet self-signed", pki.Certs{leaf}
	case kind.Name == kubeplan.KubeletCert:
		is.kind = "kubelet server"
	}
	config := credential.Config
	if config == nil || config.Refers {
		h.list(credential.Pair, is)
	}
	if config == nil {
		return
	}
	var own pki.Certs
	if config.Refers {
		is.kind, is.purpose = "kubeconfig", "Names the API server, its CA, and the login in "+path.Base(credential.Cert.Path)
	} else {
		own = credential.Cert.Certs
	}
	file := h.list(state.Pair{Cert: state.CertFile{File: config.File}}, is)
	file.Certificates = append(h.describe(own, "user", config.User), h.describe(config.CA, "cluster", "")...)
}

// listOthers names what is left in the directories. A key is listed with its certificate.
func (h *hostAudit) listOthers(entries map[string]state.CertFile) {
	paths := slices.Sorted(maps.Keys(entries))
	keys := map[string]bool{}
	for _, at := range paths {
		keys[keyOf(at)] = true
	}
	for _, at := range paths {
		if !keys[at] {
			is, inUse := h.other(at)
			h.list(pairOf(at, entries), is).InUse = inUse
		}
	}
}

func (h *hostAudit) other(at string) (is about, inUse bool) {
	name, inEtcdDir := path.Base(at), path.Dir(at) == path.Clean(h.survey.Etcd.CertDir)
	for _, kind := range etcdplan.Kinds {
		if host, isLeaf := hostIn(strings.Replace(name, "-key.pem", ".pem", 1), kind); isLeaf && inEtcdDir {
			return about{otherFile, "copy", "Kubespray's copy of the " + aboutEtcd(kind).kind + " pair of " + host, "nothing"}, false
		}
	}
	switch {
	case h.isDeclared(name):
		return aboutEtcd(etcdplan.ClientCert), false // It is judged under its own name.
	case name == "sa.pub" || name == "sa.key":
		return about{otherFile, "service accounts", "Signs and verifies service account tokens; it has no end",
			"kube-apiserver and kube-controller-manager"}, true
	case name == kubeplan.KeyringFile || name == kubeplan.EncryptionRecordFile:
		return about{otherFile, "encryption", "Kept by rotate_encryption_key.yml, for its next run and for older snapshots", "nothing"}, false
	case name == kubeplan.EncryptionFile:
		return about{otherFile, "encryption", "The keys that encrypt Secrets in etcd; they have no end", kubeplan.APIServer}, true
	case name == "ca_cert.crt":
		return about{otherFile, "copy", "The CA for a network plugin's pods", "Calico or Cilium"}, false
	case strings.HasSuffix(name, ".old"):
		return about{otherFile, "backup", "Kubespray's backup from an earlier run", "nothing"}, false
	case strings.HasPrefix(name, "kubelet-client-") || strings.HasPrefix(name, "kubelet-server-"):
		return about{otherFile, "backup", "An earlier certificate of the kubelet, with its key", "nothing"}, false
	default:
		return about{otherFile, "unknown", "Not a file that Kubespray or kubeadm is known to use here", "unknown"}, false
	}
}

// keyOf is where the key of a certificate's file would be, or "".
func keyOf(at string) string {
	stem, backup := strings.CutSuffix(at, ".old")
	extension := path.Ext(stem)
	key := strings.TrimSuffix(stem, extension)
	switch {
	case path.Base(at) == kubeplan.PluginCertFile:
		return path.Join(path.Dir(at), kubeplan.PluginKeyFile)
	case extension == ".pem" && !strings.HasSuffix(key, "key"):
		key += "-key.pem"
	case extension == ".crt" || extension == ".pub":
		key += ".key"
	default:
		return ""
	}
	if backup {
		key += ".old"
	}
	return key
}

func pairOf(at string, entries map[string]state.CertFile) state.Pair {
	return state.Pair{Cert: entries[at], Key: state.KeyFile{File: entries[keyOf(at)].File}}
}

// list adds a file, unless it is absent or listed. What it returns may be changed until the next call.
func (h *hostAudit) list(pair state.Pair, is about) *File {
	cert := pair.Cert
	if _, listed := h.listed[plain(cert.Path)]; listed || !cert.Exists {
		return &File{}
	}
	file := File{
		Path: plain(cert.Path), Link: plain(cert.Link), Kind: is.kind, Purpose: plain(is.purpose), Users: plain(is.users),
		class: is.class, InUse: true, Certificates: h.describe(cert.Certs, "", ""),
	}
	if pair.Key.Exists && pair.Key.Path != cert.Path {
		file.Key = plain(pair.Key.Path)
		h.listed[file.Key] = len(h.Files)
	}
	// The kubelet's dated file is its current one, under another name.
	if strings.HasSuffix(cert.Path, "-current.pem") && cert.Link != "" {
		h.listed[plain(path.Join(path.Dir(cert.Path), path.Base(cert.Link)))] = len(h.Files)
	}
	h.listed[file.Path], h.Files = len(h.Files), append(h.Files, file)
	return &h.Files[len(h.Files)-1]
}

// file is the listed file with this path or key, or a blank one.
func (h *hostAudit) file(at string) File {
	if index, listed := h.listed[plain(at)]; listed {
		return h.Files[index]
	}
	return File{}
}

func (h *hostAudit) describe(certs pki.Certs, embedded, user string) []Certificate {
	described := []Certificate{}
	for _, cert := range certs {
		described = append(described, Certificate{
			Embedded: embedded, Subject: plain(cert.Subject.String()), Issuer: plain(cert.Issuer.String()),
			Serial: plain(pki.Serial(cert)), Fingerprint: pki.Fingerprint(cert), Names: append([]string{}, pki.NamesOf(cert)...),
			KeyType: pki.KeyType(cert.PublicKey), Signature: cert.SignatureAlgorithm.String(),
			NotBefore: timestamp(cert.NotBefore), NotAfter: timestamp(cert.NotAfter), DaysLeft: daysLeft(cert.NotAfter, h.now),
			User: plain(user), cert: cert,
		})
	}
	return described
}

// daysLeft rounds down. It counts in seconds, because a Duration cannot span the dates that certificates carry.
func daysLeft(end, now time.Time) int64 {
	const day = 24 * 60 * 60
	left := end.Unix() - now.Unix()
	if left < 0 {
		left -= day - 1
	}
	return left / day
}
