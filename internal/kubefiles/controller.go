package kubefiles

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"clustercerts/internal/certstore"
	"clustercerts/internal/finding"
	"clustercerts/internal/handshake"
	"clustercerts/internal/host"
	"clustercerts/internal/inventory"
	"clustercerts/internal/kube"
	"clustercerts/internal/kubeconfig"
	"clustercerts/internal/kubepki"
	"clustercerts/internal/observe"
	"clustercerts/internal/pki"
)

// SurveyController observes the declared kubeconfigs, and Kubespray's copy of admin.conf if it exists.
func SurveyController(declared []inventory.Kubeconfig, adminCopy string) ([]kubepki.ControllerFile, error) {
	var files []kubepki.ControllerFile
	if _, err := os.Stat(adminCopy); err == nil {
		declared = append(slices.Clone(declared), inventory.Kubeconfig{Path: adminCopy})
	}
	for _, entry := range declared {
		file, err := surveyKubeconfig(entry)
		switch {
		case err != nil:
			return nil, finding.Refuse(finding.BadInventory, "correct kube_certs_kubeconfigs", "cannot use %s: %v", entry.Path, err)
		case !slices.ContainsFunc(files, func(other kubepki.ControllerFile) bool { return other.Path() == file.Path() }):
			files = append(files, file)
		case file.IsDeclared():
			return nil, finding.Refuse(finding.BadInventory, "give each a file of its own", "kube_certs_kubeconfigs has %s twice", entry.Path)
		}
	}
	return files, nil
}

func surveyKubeconfig(entry inventory.Kubeconfig) (file kubepki.ControllerFile, err error) {
	file = kubepki.ControllerFile{User: entry.User, Groups: entry.Groups, Server: entry.Server, Validity: time.Duration(entry.Validity)}
	path := entry.Path
	if rest, atHome := strings.CutPrefix(path, "~/"); atHome {
		home, _ := os.UserHomeDir()
		path = filepath.Join(home, rest)
	}
	if !filepath.IsAbs(path) {
		return file, errors.New("the path must be absolute, as in {{ inventory_dir }}/credentials/ci.conf, or start with ~/")
	}
	if server, err := url.Parse(entry.Server); entry.Server != "" && (err != nil || server.Scheme != "https" || server.Host == "") {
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
	file.Credential, err = observe.Kubeconfig(filepath.Clean(path))
	return file, err
}

func kubeconfigAt(path string) host.Home { return host.Home{Cert: path, Key: path, Embedded: true} }

// applyOnController keeps no backup: the file can be made again, and a stray copy of its key might end up in git.
func applyOnController(work kubepki.Work, change kubepki.Change, certs pki.Certs) error {
	executor, home := newExecutor(), kubeconfigAt(change.Path)
	executor.NoBackups = true
	defer executor.Close()
	if _, err := os.Stat(change.Path); err != nil {
		home.Rebuild = func() (*kubeconfig.File, error) { return kubeconfig.New(change.Server, change.User) }
	}
	home.Amend = func(context kubeconfig.Context) {
		if change.SetCA {
			context.SetCA(kubeconfig.Source{Data: change.CA.PEM()})
		}
		if change.Server != "" {
			context.SetServer(change.Server)
		}
	}
	for path, mode := range change.Modes {
		if err := executor.Edit(path, func(store *certstore.Store, name string) error { return store.Chmod(name, mode) }); err != nil {
			return err
		}
	}
	if change.Issue == nil {
		return executor.EditContext(home, func(kubeconfig.Context) {})
	}
	issue := change.Issue
	delivery := host.Delivery{Home: home, Issue: issue.Issue, Certs: certs, Roots: issue.Issuers, Now: timeToJudge(work, *issue)}
	if err := executor.Install(delivery); err != nil {
		return err
	}
	return executor.SettleKey(home)
}

func checkOnController(paths []string) (connected int, silent []string, err error) {
	for _, path := range paths {
		login, err := observe.Kubeconfig(path)
		if err != nil {
			return connected, silent, err
		}
		pair, err := kubeconfigAt(path).Load()
		door, found := kube.DoorFor(kubepki.KindNamed(kubepki.AdminConf), login, kubepki.Host{}, inventory.KubePaths{})
		if err != nil || !found {
			return connected, silent, host.ChangedMeanwhile(path)
		}
		switch answer := door.Try(pair); answer.Verdict {
		case handshake.Admitted:
			connected++
		case handshake.Unreachable:
			silent = append(silent, fmt.Sprintf("%s at %s: %v", path, door.Address, answer.Err))
		default:
			return connected, silent, finding.Refuse(finding.NotWorking,
				"correct its server, or add that name to supplementary_addresses_in_ssl_keys; then run again",
				"%s cannot connect to %s: %v", path, door.Address, answer.Err)
		}
	}
	return connected, silent, nil
}
