package apply

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"clustercerts/internal/files"
	"clustercerts/internal/files/certstore"
	"clustercerts/internal/finding"
	"clustercerts/internal/handshake"
	"clustercerts/internal/inventory"
	kubelive "clustercerts/internal/kube/live"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/kubeconfig"
	"clustercerts/internal/observe"
	"clustercerts/internal/pki"
	"clustercerts/internal/state"
)

// SurveyController observes the declared kubeconfigs, and Kubespray's copy of admin.conf if it exists.
func SurveyController(declared []inventory.Kubeconfig, adminCopy string) ([]kubeplan.ControllerFile, error) {
	var files []kubeplan.ControllerFile
	if _, err := os.Stat(adminCopy); err == nil {
		declared = append(slices.Clone(declared), inventory.Kubeconfig{Path: adminCopy})
	}
	for _, entry := range declared {
		file, err := surveyKubeconfig(entry)
		switch {
		case err != nil:
			return nil, finding.Refuse(finding.BadInventory, "correct kube_certs_kubeconfigs", "cannot use %s: %v", entry.Path, err)
		case !slices.ContainsFunc(files, func(other kubeplan.ControllerFile) bool { return other.Path() == file.Path() }):
			files = append(files, file)
		case file.IsDeclared():
			return nil, finding.Refuse(finding.BadInventory, "give each a file of its own", "kube_certs_kubeconfigs has %s twice", entry.Path)
		}
	}
	return files, nil
}

func surveyKubeconfig(entry inventory.Kubeconfig) (file kubeplan.ControllerFile, err error) {
	file = kubeplan.ControllerFile{User: entry.User, Groups: entry.Groups, Server: entry.Server, Validity: time.Duration(entry.Validity)}
	path := entry.Path
	if rest, atHome := strings.CutPrefix(path, "~/"); atHome {
		home, _ := os.UserHomeDir()
		path = filepath.Join(home, rest)
	}
	if !filepath.IsAbs(path) {
		return file, errors.New("the path must be absolute, as in {{ inventory_dir }}/credentials/ci.conf, or start with ~/")
	}
	server, err := url.Parse(entry.Server)
	if err != nil || entry.Server != "" && (server.Scheme != "https" || server.Host == "") {
		return file, fmt.Errorf("the server %q is not a URL such as https://192.0.2.1:6443", entry.Server)
	}
	if strings.HasSuffix(entry.Path, "/") {
		return file, errors.New("the path names a directory")
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	} else if target, err := os.Readlink(path); err == nil {
		return file, fmt.Errorf("it is a link to %s, which does not exist", target)
	}
	contexts, err := observe.Contexts(filepath.Clean(path))
	file.Credential, file.Others, file.ServerName = contexts[0], contexts[1:], server.Hostname()
	return file, err
}

// applyOnController keeps no backup, since a stray copy of the key might end up in git. It tries the file before it writes it.
func applyOnController(work kubeplan.Work, change kubeplan.Change, certs pki.Certs) error {
	executor, home := newExecutor(), amended(kubeconfigAt(change.Path, change.Context), change)
	executor.NoBackups = true
	defer executor.Close()
	for path, mode := range change.Modes {
		if err := executor.Edit(path, func(store *certstore.Store, name string) error { return store.Chmod(name, mode) }); err != nil {
			return err
		}
	}
	load, write := home.Load, func() error { return executor.EditContext(home, func(kubeconfig.Context) {}) }
	if issue := change.Issue; issue != nil {
		delivery := files.Delivery{Home: home, Issue: issue.Issue, Certs: certs, Roots: issue.Issuers, Now: timeToJudge(work, *issue)}
		load, write = delivery.Judge, func() error { return executor.Install(delivery) }
	}
	pair, err := load()
	if err == nil && work.Running && change.User != "" {
		err = tryOnController(change, pair)
	}
	if err == nil {
		err = write()
	}
	if err != nil {
		return err
	}
	return executor.SettleKey(home)
}

// tryOnController lets a server that does not answer pass, unless the file works as it is: the controller may have no way there.
func tryOnController(change kubeplan.Change, pair tls.Certificate) error {
	contexts, _ := observe.Contexts(change.Path)
	old := contexts[max(0, slices.IndexFunc(contexts, func(c state.Credential) bool { return c.Config.Context == change.Context }))]
	next := old.Config.KubeContext
	if next.Server = cmp.Or(change.Server, next.Server); change.CA != nil {
		next.CA = change.CA
	}
	door, found := kubelive.DoorTo(next)
	if !found {
		return nil
	}
	answer := door.Try(pair)
	if answer.Verdict == handshake.Admitted || answer.Verdict == handshake.Unreachable && !connects(old) {
		return nil
	}
	return finding.Refuse(finding.NotWorking, "correct its server, or add that name to supplementary_addresses_in_ssl_keys; then run again",
		"refusing to write %s, which could not connect to %s: %v", change.Path, door.Address, answer.Err)
}

func connects(login state.Credential) bool {
	door, found := kubelive.DoorTo(login.Config.KubeContext)
	pair, unusable := inUse(login).Load()
	return found && unusable == nil && door.Try(pair).Verdict == handshake.Admitted
}
