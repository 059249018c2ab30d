package policy

import (
	"path"
	"slices"
	"time"

	"clustercerts/internal/pki"
)

// KubeRestart is a component to restart, or to look at again once its files have changed.
type KubeRestart struct {
	Component string
	// Files are those that it has yet to load.
	Files []string `json:",omitempty"`
	// Recover is set when a broken credential may have stopped it.
	Recover bool `json:",omitempty"`
	// Reasons is empty when it should need no restart.
	Reasons []Finding `json:",omitempty"`
}

// CheckKubeProcess finds that a running process has not loaded one of the files, or serves another
// certificate than its file holds. now is the host's time. What cannot be told is a doubt.
func CheckKubeProcess(name string, process KubeProcess, files []File, now time.Time) (stale, doubts []Finding) {
	for _, file := range files {
		switch {
		case file.Modified.After(now):
			doubts = append(doubts, found(DriftUnknown, file.Path, "its date is in the future, so %s may not have loaded it; check the host's clock", name))
		case ChangedSince(file.Modified, process.Started):
			stale = append(stale, found(FilesNewer, file.Path, "%s started on %s, before it changed", name, pki.Date(process.Started)))
		}
	}
	for _, serving := range process.Serving {
		switch {
		case serving.OnDisk == "":
		case serving.Problem != "":
			doubts = append(doubts, found(DriftUnknown, serving.Path, "%s did not show its certificate: %s", name, serving.Problem))
		case serving.Served != serving.OnDisk:
			stale = append(stale, found(SerialDiffers, serving.Path, "%s serves the serial %s at %s, not %s", name, serving.Served, serving.Address, serving.OnDisk))
		}
	}
	return stale, doubts
}

// Usable reports whether a program could log in with the kubeconfig. A kubelet that cannot exits at once.
func (c KubeCredential) Usable(now time.Time) bool {
	return c.withoutCertificate() || c.Key.ID.Fits(c.Leaf()) && pki.ValidAt(c.Leaf(), now)
}

func (c KubeCredential) withoutCertificate() bool {
	return c.Config != nil && c.Config.Exists && c.Config.Problem == "" && !c.Config.Embeds && !c.Config.Refers
}

// checkProcesses follows the checks of the files, since a change makes a process stale too.
func (c *kubeCheck) checkProcesses() {
	for _, name := range KubeComponents {
		process, present := c.host.Components[name]
		if !present || c.wouldNotStart(name) {
			continue
		}
		restart := KubeRestart{Component: name, Recover: c.broken(name)}
		var unloaded []Finding
		if process.PID == 0 {
			c.warn(found(NotRunning, name, "it is not running, and will load its files when it starts"))
			// systemd or the kubelet may start it before the changes are made.
			unloaded = c.comingChanges(name, nil)
		} else {
			stale, doubts := CheckKubeProcess(name, process, c.filesReadAtStart(name), c.host.Now)
			c.warn(doubts...)
			unloaded = slices.Concat(stale, c.comingChanges(name, stale))
			restart.Reasons = unloaded
		}
		for _, reason := range unloaded {
			if reason.Code != SerialDiffers && !slices.Contains(restart.Files, reason.Path) {
				restart.Files = append(restart.Files, reason.Path)
			}
		}
		if len(unloaded) > 0 || restart.Recover || process.PID != 0 && c.mustVerify(name, process) {
			c.Restarts = append(c.Restarts, restart)
		}
	}
}

// mustVerify reports whether the component should load a change by itself, which only its ports can confirm.
func (c *kubeCheck) mustVerify(component string, process KubeProcess) bool {
	switch component {
	case APIServer:
		return c.issues(APIServerCert)
	case KubeadmEtcd:
		return c.issues(EtcdServerCert) || c.issues(EtcdPeerCert) || c.host.Authorities[KubeEtcdCA].Cert.Modified.After(process.Started)
	default:
		return false
	}
}

// filesReadAtStart leaves out the serving certificates: the port is better evidence.
func (c *kubeCheck) filesReadAtStart(component string) []File {
	var files []File
	for _, kind := range KubeKinds {
		credential, exists := c.host.Credentials[kind.Name]
		switch {
		case !exists || !kind.heldBy(component) || kind.Live || kind.Name == KubeletCert:
		case kind.Name == KubeletConf:
			files = append(files, c.kubeletFilesReadAtStart(credential)...)
		case credential.Config == nil:
			files = append(files, credential.Cert.File, credential.Key.File)
		case credential.Config.Refers:
			files = append(files, credential.Config.File, credential.Cert.File, credential.Key.File)
		default:
			files = append(files, credential.Config.File)
		}
	}
	return files
}

// kubeletFilesReadAtStart allows for a kubelet that writes its own files after it has started.
func (c *kubeCheck) kubeletFilesReadAtStart(login KubeCredential) []File {
	const writtenTogether = 2 * time.Second
	current := c.host.Kubelet.Current.Cert.File
	switch {
	case path.Base(current.Link) == KubeletIssuedFile:
		return []File{login.Config.File, current}
	case login.Config.Refers && login.Config.Modified.Before(current.Modified.Add(writtenTogether)):
		return nil // It got a certificate with this kubeconfig, so the kubeconfig works.
	default:
		return []File{login.Config.File}
	}
}

func (c *kubeCheck) comingChanges(component string, known []Finding) []Finding {
	var reasons []Finding
	for _, change := range c.Changes {
		kind := KubeKindNamed(change.Name)
		if !kind.heldBy(component) || kind.Live {
			continue
		}
		for _, file := range change.Writes {
			if !slices.ContainsFunc(known, func(f Finding) bool { return f.Code == FilesNewer && f.Path == file }) {
				reasons = append(reasons, found(FilesNewer, file, "%s started before this change", component))
			}
		}
	}
	return reasons
}

var breakingCodes = []Code{Expired, NotYetValid, Missing, Unreadable, KeyMissing, KeyUnreadable, KeyMismatch, WrongIssuer, BadChain, Interrupted}

// wouldNotStart reports a component that stays broken after this run. Its restart would fail, and stop the others'.
func (c *kubeCheck) wouldNotStart(component string) bool {
	if component == KubeadmEtcd && c.authorities[KubeEtcdCA].Disputed {
		return true
	}
	return slices.ContainsFunc(c.Blocked, func(blocked KubeBlocked) bool {
		return KubeKindNamed(blocked.Name).heldBy(component) && slices.Contains(breakingCodes, blocked.Code)
	})
}

// broken reports whether this run repairs a credential without which the component cannot work.
// Any of them counts for the kubelet, which is what starts the others again.
func (c *kubeCheck) broken(component string) bool {
	for _, change := range c.Changes {
		kind := KubeKindNamed(change.Name)
		affected := kind.heldBy(component) || kind.Component == KubeadmEtcd && component == APIServer || kind.Component != "" && component == Kubelet
		if affected && len(change.Writes) > 0 && hasKubeCode(change.Reasons, breakingCodes...) {
			return true
		}
	}
	return false
}

func hasKubeCode(findings []Finding, codes ...Code) bool {
	return slices.ContainsFunc(findings, func(f Finding) bool { return slices.Contains(codes, f.Code) })
}
