package kubepki

import (
	"path"
	"slices"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/state"
)

// Restart is a component to restart, or to look at again once its files have changed.
type Restart struct {
	Component string
	// Files are those that it has yet to load.
	Files []string `json:",omitempty"`
	// Recover is set when a broken credential may have stopped it.
	Recover bool `json:",omitempty"`
	// Replaces is a process that has to end, whatever its files say.
	Replaces int `json:",omitempty"`
	// Reasons is empty when it should need no restart.
	Reasons []finding.Finding `json:",omitempty"`
}

// CheckProcess finds that a running process has not loaded one of the files, or serves another
// certificate than its file holds. now is the host's time. What cannot be told is a doubt.
func CheckProcess(name string, process state.KubeProcess, files []state.File, now time.Time) (stale, doubts []finding.Finding) {
	for _, file := range files {
		switch {
		case file.Modified.After(now):
			doubts = append(doubts, finding.New(finding.DriftUnknown, file.Path,
				"its date is in the future, so %s may not have loaded it; check the host's clock", name))
		case state.ChangedSince(file.Modified, process.Started):
			stale = append(stale, finding.New(finding.FilesNewer, file.Path,
				"%s started on %s, before %s changed", name, pki.Date(process.Started), path.Base(file.Path)))
		}
	}
	for _, serving := range process.Serving {
		switch {
		case serving.OnDisk == "":
		case serving.Problem != "":
			doubts = append(doubts, finding.New(finding.DriftUnknown, serving.Path, "%s did not show its certificate: %s", name, serving.Problem))
		case serving.Served != serving.OnDisk:
			stale = append(stale, finding.New(finding.SerialDiffers, serving.Path,
				"%s serves the serial %s at %s, not %s", name, serving.Served, serving.Address, serving.OnDisk))
		}
	}
	return stale, doubts
}

// checkProcesses follows the checks of the files, since a change makes a process stale too.
func (c *hostCheck) checkProcesses() {
	for _, name := range Components {
		process, present := c.host.Components[name]
		if !present || c.wouldNotStart(name) {
			continue
		}
		restart := Restart{Component: name, Recover: c.broken(name)}
		var unloaded []finding.Finding
		if process.PID == 0 {
			c.warn(finding.New(finding.NotRunning, name, "it is not running, and will load its files when it starts"))
			// systemd or the kubelet may start it before the changes are made.
			unloaded = c.comingChanges(name, nil)
		} else {
			stale, doubts := CheckProcess(name, process, c.filesReadAtStart(name), c.host.Now)
			c.warn(doubts...)
			unloaded = slices.Concat(stale, c.comingChanges(name, stale))
			restart.Reasons = unloaded
		}
		for _, reason := range unloaded {
			if reason.Code != finding.SerialDiffers && !slices.Contains(restart.Files, reason.Path) {
				restart.Files = append(restart.Files, reason.Path)
			}
		}
		if reason, outdated := c.want.outdated[name]; outdated && process.PID != 0 {
			restart.Reasons, restart.Replaces = append(restart.Reasons, reason), process.PID
		}
		if len(unloaded)+len(restart.Reasons) > 0 || restart.Recover || process.PID != 0 && c.mustVerify(name, process) {
			c.Restarts = append(c.Restarts, restart)
		}
	}
}

// mustVerify reports whether the component should load a change by itself, which only its ports can confirm.
func (c *hostCheck) mustVerify(component string, process state.KubeProcess) bool {
	switch component {
	case APIServer:
		return c.issues(APIServerCert)
	case KubeadmEtcd:
		return c.issues(EtcdServerCert) || c.issues(EtcdPeerCert) || c.host.Authorities[EtcdCA].Cert.Modified.After(process.Started)
	default:
		return false
	}
}

// filesReadAtStart leaves out the serving certificates: the port is better evidence.
func (c *hostCheck) filesReadAtStart(component string) []state.File {
	files := slices.Clone(c.want.loads[component])
	if serving := c.host.Kubelet.RotatingServing; component == Kubelet && serving != nil && path.Base(serving.Link) == KubeletIssuedServing {
		files = append(files, serving.File)
	}
	for _, kind := range Kinds {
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
func (c *hostCheck) kubeletFilesReadAtStart(login state.Credential) []state.File {
	const writtenTogether = 2 * time.Second
	current := c.host.Kubelet.Current.Cert.File
	switch {
	case path.Base(current.Link) == KubeletIssuedFile:
		return []state.File{login.Config.File, current}
	case login.Config.Refers && login.Config.Modified.Before(current.Modified.Add(writtenTogether)):
		return nil // It got a certificate with this kubeconfig, so the kubeconfig works.
	default:
		return []state.File{login.Config.File}
	}
}

func (c *hostCheck) comingChanges(component string, known []finding.Finding) []finding.Finding {
	var reasons []finding.Finding
	for _, change := range c.Changes {
		kind := KindNamed(change.Name)
		if !kind.heldBy(component) || kind.Live {
			continue
		}
		for _, file := range change.Writes {
			if !slices.ContainsFunc(known, func(f finding.Finding) bool { return f.Code == finding.FilesNewer && f.Path == file }) {
				reasons = append(reasons, finding.New(finding.FilesNewer, file, "%s started before this change", component))
			}
		}
	}
	return reasons
}

var breakingCodes = []finding.Code{
	finding.Expired, finding.NotYetValid, finding.Missing, finding.Unreadable, finding.KeyMissing, finding.KeyUnreadable,
	finding.KeyMismatch, finding.WrongIssuer, finding.BadChain, finding.Interrupted,
}

// wouldNotStart reports a component that stays broken after this run. Its restart would fail, and stop the others'.
func (c *hostCheck) wouldNotStart(component string) bool {
	if component == KubeadmEtcd && c.authorities[EtcdCA].Disputed {
		return true
	}
	return c.staysBroken(func(kind Kind) bool { return kind.heldBy(component) })
}

func (c *hostCheck) staysBroken(matches func(Kind) bool) bool {
	return slices.ContainsFunc(c.Blocked, func(blocked Blocked) bool {
		return matches(KindNamed(blocked.Name)) && slices.Contains(breakingCodes, blocked.Code)
	})
}

// broken reports whether this run repairs a credential without which the component cannot work.
// Any of them counts for the kubelet, which is what starts the others again.
func (c *hostCheck) broken(component string) bool {
	for _, change := range c.Changes {
		kind := KindNamed(change.Name)
		affected := kind.heldBy(component) || kind.Component == KubeadmEtcd && component == APIServer ||
			kind.Component != "" && component == Kubelet
		if affected && len(change.Writes) > 0 && finding.Has(change.Reasons, breakingCodes...) {
			return true
		}
	}
	return false
}
