// Package apply observes and changes one host's etcd certificate directory.
// What to change is etcdplan's decision; this package carries it out.
package apply

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/files/certstore"
	"clustercerts/internal/observe"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

// reader keeps the first error, so that a directory can be read in one expression.
type reader struct {
	dir string
	err error
}

func (r *reader) path(name string) string { return filepath.Join(r.dir, name) }

func (r *reader) note(err error) { r.err = cmp.Or(r.err, err) }

func (r *reader) pair(certName, keyName string) state.Pair {
	pair, err := observe.Pair(r.path(certName), r.path(keyName))
	r.note(err)
	return pair
}

func (r *reader) bundle(path string) state.CertFile {
	file, err := observe.Bundle(path)
	r.note(err)
	return file
}

// Observe reads the directory. Of want it uses only the host's name and the places to look.
func Observe(want etcdplan.Wanted) (etcdplan.Dir, error) {
	if want.Client != "" {
		return observeClient(want)
	}
	r := &reader{dir: want.Dir}
	names, err := certstore.List(want.Dir)
	if err != nil {
		return etcdplan.Dir{}, err
	}
	dir := etcdplan.Dir{
		Dir: observe.Directory(want.Dir), Leaves: map[etcdplan.Kind]state.Pair{}, Aliases: map[string]state.Pair{},
		CA: r.pair(etcdplan.CAFile, etcdplan.CAKeyFile), Next: r.pair(etcdplan.NextCAFile, etcdplan.NextCAKeyFile),
		Retiring: r.bundle(r.path(etcdplan.RetiringCAFile)), TrustStore: trustStore(),
	}
	dir.CA.Cert = r.bundle(r.path(etcdplan.CAFile))
	_, ledger, err := observe.File(r.path(etcdplan.LedgerFile))
	r.note(err)
	dir.Ledger = state.ParseLedger(string(ledger))
	spokenFor := slices.Clone(want.Referenced)
	claim := func(kind etcdplan.Kind, host string) state.Pair {
		pair := r.pair(kind.CertName(host), kind.KeyName(host))
		spokenFor = append(spokenFor, kind.CertName(host), kind.KeyName(host))
		return pair
	}
	for _, kind := range slices.Concat(etcdplan.Kinds, want.InUse) {
		dir.Leaves[kind] = claim(kind, want.Host)
	}
	for _, host := range aliasHosts(want) {
		dir.Aliases[host] = claim(etcdplan.NodeCert, host)
	}
	dir.Copies = r.copies(names, spokenFor, dir.CA.Cert.Certs)
	dir.Links, dir.Loose = r.links(names), r.loose(names, spokenFor, dir.CA.Cert.Certs)
	hasBackups := func(name string) bool { return len(certstore.Backups(name, want.Dir)) > 0 }
	dir.KeyBackups = rules.Filter([]string{etcdplan.CAKeyFile, etcdplan.NextCAKeyFile}, hasBackups)
	if key, _ := certstore.Key(r.path(etcdplan.RequestKeyFile)); key != nil {
		dir.RequestKey = pki.KeyIDOf(key.Public())
	}
	// A declared client's staged files are for its own order to judge.
	ofClient := certstore.Staged(string(etcdplan.ClientCert) + "-")
	dir.Leftovers = slices.DeleteFunc(names, func(name string) bool {
		return !certstore.IsLeftover(name) || strings.HasPrefix(name, ofClient)
	})
	for _, pluginDir := range want.PluginDirs {
		dir.PluginLinks = append(dir.PluginLinks, r.pluginLinks(pluginDir, want, dir)...)
	}
	return dir, r.err
}

func (r *reader) links(names []string) map[string]string {
	links := map[string]string{}
	for _, name := range names {
		target, err := os.Readlink(r.path(name))
		if err != nil {
			continue
		}
		if !filepath.IsAbs(target) {
			target = r.dir + "/" + target
		}
		// The directory may be spelt another way, or be a link itself.
		if parent, base := filepath.Split(target); certstore.Same(r.dir, parent) {
			links[name] = base
		}
	}
	return links
}

var leafFile = regexp.MustCompile(`^(member|admin|node)-(.+?)(-key)?\.pem$`)

// aliasHosts includes a control plane that has left the inventory, while a manifest still names its files.
func aliasHosts(want etcdplan.Wanted) []string {
	hosts := slices.Clone(want.ControlPlanes)
	for _, name := range want.Referenced {
		if match := leafFile.FindStringSubmatch(name); match != nil && match[1] == string(etcdplan.NodeCert) && match[3] == "" {
			hosts = append(hosts, match[2])
		}
	}
	return slices.DeleteFunc(hosts, func(host string) bool {
		isOwn := slices.Contains(want.InUse, etcdplan.NodeCert.At(etcdplan.NodeCert.CertName(host), etcdplan.NodeCert.KeyName(host)))
		return isOwn || host == want.Host || strings.Contains(host, "/")
	})
}

func (r *reader) copies(names, spokenFor []string, cas pki.Certs) []etcdplan.Copy {
	var copies []etcdplan.Copy
	index := map[string]int{}
	// In sorted order, a key comes before its certificate.
	for _, name := range names {
		match := leafFile.FindStringSubmatch(name)
		if match == nil || slices.Contains(spokenFor, name) {
			continue
		}
		pair := match[1] + "-" + match[2]
		if _, seen := index[pair]; !seen {
			index[pair], copies = len(copies), append(copies, etcdplan.Copy{Host: match[2]})
		}
		other := &copies[index[pair]]
		other.Files = append(other.Files, name)
		if match[3] != "" {
			_, notLink := os.Readlink(r.path(name))
			other.HasKey = notLink != nil
			continue
		}
		// Nothing here needs this file, so one that cannot be read is no reason to stop.
		cert, _ := observe.Cert(r.path(name))
		if issuer := cert.Certs.Issuer(cas); issuer != nil {
			other.Issuer = pki.KeyIDOf(issuer.PublicKey)
		}
	}
	return copies
}

// pluginLinks returns nothing for a plugin whose files are from elsewhere: it may have an etcd of its own.
func (r *reader) pluginLinks(pluginDir string, want etcdplan.Wanted, dir etcdplan.Dir) []etcdplan.PluginLink {
	if pluginDir == "" {
		return nil
	}
	links := []etcdplan.PluginLink{
		{Path: filepath.Join(pluginDir, "ca_cert.crt"), Source: etcdplan.CAFile},
		{Path: filepath.Join(pluginDir, "cert.crt"), Source: etcdplan.NodeCert.CertName(want.Host)},
		{Path: filepath.Join(pluginDir, "key.pem"), Source: etcdplan.NodeCert.KeyName(want.Host)},
	}
	// A link that was left behind is known by its subject.
	cert, _ := observe.Cert(links[1].Path)
	ours := r.isLinked(links[1].Path, links[1].Source) || r.isLinked(links[2].Path, links[2].Source)
	if linked, own := cert.Certs.Leaf(), dir.Leaves[etcdplan.NodeCert].Leaf(); linked != nil && !want.OnlyHardLinks {
		ours = ours || linked.Subject.CommonName == etcdplan.Identity(etcdplan.NodeCert, want.Host, nil, 0).CommonName ||
			own != nil && bytes.Equal(linked.RawSubject, own.RawSubject) ||
			slices.ContainsFunc(dir.Copies, func(old etcdplan.Copy) bool { return r.isLinked(links[1].Path, etcdplan.NodeCert.CertName(old.Host)) })
	}
	if !ours {
		return nil
	}
	if linked := cert.Certs.Leaf(); linked != nil {
		links[1].CommonName = linked.Subject.CommonName
	}
	links = slices.DeleteFunc(links, func(link etcdplan.PluginLink) bool {
		_, err := os.Lstat(link.Path)
		return errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission)
	})
	for i, link := range links {
		linked, _, _ := certstore.Read(link.Path)
		source, sourceInfo, _ := certstore.Read(r.path(link.Source))
		links[i].Current = sourceInfo == nil || bytes.Equal(linked, source)
	}
	return links
}

func (r *reader) isLinked(path, name string) bool { return certstore.Same(path, r.path(name)) }
