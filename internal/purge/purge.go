// Package purge removes what clustercerts has left on a host.
//
// It deletes by our own names alone, and never a file that a program uses. What a later run or a restore needs stays
// unless All is set. It writes nothing, not even history, and a purge that is killed is finished by the next.
package purge

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	etcdlive "clustercerts/internal/etcd/live"
	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/files/certstore"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/pki"
	"clustercerts/internal/report/history"
	"clustercerts/internal/rules"
)

// Host says where to look.
type Host struct {
	BinDir, BackupPrefix string
	// EtcdDir and KubeDir are the two certificate directories.
	EtcdDir, KubeDir string
	// Dirs are the others in which a run may have replaced a file. The history names more.
	Dirs []string
	// InUse are the files that Kubernetes' programs and kubeconfigs name.
	InUse []string
	// Marks are files of ours that lie elsewhere.
	Marks []string
	All   bool
}

// Item is a file of ours, or a directory's files of one kind.
type Item struct {
	Path string
	// Names are those in the directory. It goes with them, unless it has others.
	Names []string
	// Stays says why it is not deleted.
	Stays string
}

func (i Item) String() string {
	switch {
	case i.Stays != "":
		return i.Path + ": " + i.Stays
	case len(i.Names) > 1:
		return fmt.Sprintf("%s (%d files)", i.Path, len(i.Names))
	default:
		return filepath.Join(i.Path, strings.Join(i.Names, ""))
	}
}

// Delete leaves a directory that is not empty, and a link to one.
func (i Item) Delete() error {
	if i.Names == nil {
		return remove(i.Path)
	}
	for _, name := range i.Names {
		if err := remove(filepath.Join(i.Path, name)); err != nil {
			return err
		}
	}
	_ = syscall.Rmdir(i.Path)
	return nil
}

func remove(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// records are kept unless All is set, each for its reason.
var records = map[string]string{
	etcdplan.LedgerFile:           "it keeps a host that is restored from bringing a retired CA back",
	kubeplan.WholeFile:            "it keeps a repeated rotate_all.yml from replacing everything again",
	kubeplan.EncryptionRecordFile: "it says when the encryption key was last replaced",
	kubeplan.KeyringFile:          "older snapshots of etcd cannot be read without these keys",
}

// OpenJob names the playbook of a rotation that is under way here, or is "".
func (h Host) OpenJob() (string, error) {
	for _, mark := range []struct{ dir, name, playbook string }{
		{h.KubeDir, kubeplan.RotationFile, "rotate_kube_ca.yml or rotate_all.yml"},
		{h.EtcdDir, etcdplan.NextCAFile, "rotate_etcd_ca.yml or recover_etcd.yml"},
		{h.EtcdDir, etcdplan.RetiringCAFile, "rotate_etcd_ca.yml or recover_etcd.yml"},
	} {
		if names, err := certstore.List(mark.dir); err != nil || slices.Contains(names, mark.name) {
			return mark.playbook, err
		}
	}
	if h.KubeDir == "" {
		return "", nil
	}
	// This record outlives its job.
	var record kubeplan.EncryptionJob
	data, info, err := certstore.Read(filepath.Join(h.KubeDir, kubeplan.EncryptionRecordFile))
	if info != nil && (json.Unmarshal(data, &record) != nil || record.Ended.IsZero()) {
		return "rotate_encryption_key.yml or rotate_all.yml", err
	}
	return "", err
}

var (
	snapshotName = regexp.MustCompile(`^[\w-]+@\d{8}T[\d.]+Z\.db(\.part)?$|^\.clustercerts-tmp-`)
	// The second is what a killed upload leaves.
	programName = regexp.MustCompile(`^clustercerts-[0-9a-f]{64}$|^\.clustercerts\.\w+$`)
)

// Items has all but the timer. The history comes after the directories that only it names.
func (h Host) Items() ([]Item, error) {
	dirs, err := h.dirs()
	var items []Item
	for _, dir := range dirs {
		found, failure := h.itemsIn(dir)
		items, err = append(items, found...), errors.Join(err, failure)
	}
	snapshots, scripts := filepath.Join(h.BackupPrefix, etcdlive.SnapshotDir), filepath.Join(h.BinDir, "etcd-scripts")
	for _, place := range []struct {
		dir  string
		ours *regexp.Regexp
	}{{snapshots, snapshotName}, {scripts, programName}} {
		names, failure := certstore.List(place.dir)
		if ours := rules.Filter(names, place.ours.MatchString); len(ours) > 0 {
			items = append(items, Item{Path: place.dir, Names: ours})
		} else if place.dir == snapshots && names != nil && len(names) == 0 {
			items = append(items, Item{Path: place.dir})
		}
		err = errors.Join(err, failure)
	}
	for _, path := range rules.Filter(append([]string{history.Path(h.BinDir)}, h.Marks...), certstore.Exists) {
		items = append(items, Item{Path: path})
	}
	return items, err
}

// dirs has each directory once, whatever links lead to it.
func (h Host) dirs() ([]string, error) {
	entries, err := history.Read(history.Path(h.BinDir))
	dirs, files := append([]string{h.EtcdDir, h.KubeDir}, h.Dirs...), slices.Clone(h.InUse)
	for _, entry := range entries {
		files = append(files, entry.What)
	}
	for _, file := range files {
		dirs = append(dirs, filepath.Dir(file), filepath.Dir(resolved(file)))
	}
	for i, dir := range dirs {
		dirs[i] = resolved(dir)
	}
	slices.Sort(dirs)
	return slices.DeleteFunc(slices.Compact(dirs), func(dir string) bool { return !filepath.IsAbs(dir) }), err
}

func (h Host) itemsIn(dir string) ([]Item, error) {
	names, err := certstore.List(dir)
	var items []Item
	for _, name := range names {
		item := Item{Path: filepath.Join(dir, name)}
		isHome := dir == resolved(h.EtcdDir) || dir == resolved(h.KubeDir)
		switch link := kubeletLinks[name]; {
		case name == certstore.BackupDir:
			backups, failure := h.backups(dir)
			items, err = append(items, backups...), errors.Join(err, failure)
			continue
		case certstore.IsLeftover(name):
			item.Stays = h.leftoverStays(dir, name)
		case link != "":
			if current := resolved(filepath.Join(dir, link)); current == "" || current == item.Path || h.uses(item.Path) {
				item.Stays = "the kubelet uses it"
			}
		case isHome && name == kubeplan.CrossFile:
			item.Stays = "pods that trust only the old CA need it; rotate_kube_ca.yml removes it once they are gone"
		case isHome && records[name] != "":
			item.Stays = h.unlessAll(records[name])
		default:
			continue
		}
		items = append(items, item)
	}
	return items, err
}

var kubeletLinks = map[string]string{
	kubeplan.KubeletIssuedFile: kubeplan.KubeletCurrentLink, kubeplan.KubeletIssuedServing: kubeplan.KubeletServingLink,
}

func (h Host) uses(path string) bool {
	return slices.ContainsFunc(h.InUse, func(named string) bool { return resolved(named) == path })
}

func (h Host) unlessAll(reason string) string {
	if h.All {
		return ""
	}
	return reason + "; certs_purge_all=true deletes it"
}

func (h Host) leftoverStays(dir, name string) string {
	path := filepath.Join(dir, name)
	switch cert := keyless(dir)[keyIn(path)]; {
	case slices.Contains(certstore.Temporary(dir), path):
		return ""
	case cert != "":
		return "it is the key of " + cert + ", from a run that was killed; renew.yml puts it in place"
	default:
		return h.unlessAll("it waits for a signer's answer, or for the next run")
	}
}

func (h Host) backups(dir string) (items []Item, err error) {
	all, lost := Item{Path: filepath.Join(dir, certstore.BackupDir)}, keyless(dir)
	names, err := certstore.List(all.Path)
	for _, name := range names {
		path := filepath.Join(all.Path, name)
		if cert := lost[keyIn(path)]; cert != "" && !h.All {
			items = append(items, Item{Path: path, Stays: h.unlessAll("it is this host's only copy of the key of " + cert)})
		} else if strings.Contains(name, "@") {
			all.Names = append(all.Names, name)
		}
	}
	if len(all.Names) > 0 || len(names) == 0 {
		items = append(items, all)
	}
	return items, err
}

// keyless has, by their key, the names of the directory's certificates whose key is not there.
func keyless(dir string) map[pki.KeyID]string {
	names, _ := certstore.List(dir)
	names = slices.DeleteFunc(names, certstore.IsLeftover)
	certs := map[pki.KeyID]string{}
	for _, name := range names {
		data, _, _ := certstore.Read(filepath.Join(dir, name))
		bundle, _ := pki.ParseCerts(data)
		for _, cert := range bundle {
			if !strings.HasSuffix(name, ".old") {
				certs[pki.KeyIDOf(cert.PublicKey)] = name
			}
		}
	}
	for _, name := range names {
		delete(certs, keyIn(filepath.Join(dir, name)))
	}
	delete(certs, "")
	return certs
}

func keyIn(path string) pki.KeyID {
	if key, _ := certstore.Key(path); key != nil {
		return pki.KeyIDOf(key.Public())
	}
	return ""
}

// resolved is "" for a path that leads nowhere.
func resolved(path string) string {
	if !filepath.IsAbs(path) {
		return ""
	}
	target, _ := filepath.EvalSymlinks(path)
	return target
}
