package plan

import (
	"cmp"
	"path"
	"slices"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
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
	after := c.host
	for _, change := range c.Changes {
		after = after.after(change, c.authorities, c.now)
	}
	after.Named = slices.DeleteFunc(slices.Clone(after.Named), after.IsEtcdsOwn)
	for _, name := range Components {
		process, present := c.host.Components[name]
		if files := process.Manifests; len(files) > 1 {
			c.warn(finding.New(finding.StrayManifest, files[len(files)-1], "the kubelet runs %s from this file, and not from %s", name, files[0]))
		}
		if process.Fault != "" {
			c.Down = append(c.Down, finding.New(finding.OutOfService, name, "%s", process.Fault))
		}
		if !present && c.isMissed(name) {
			fault := finding.New(finding.OutOfService, name, "it is not running, and no manifest starts it")
			c.Blocked = append(c.Blocked, Blocked{Finding: fault, Cause: finding.OutOfService})
		}
		if present && !c.wouldNotStart(name, after.Unfit(name, c.now)) && (name != APIServer || !c.checkEncryption()) {
			c.checkProcess(name, process)
		}
	}
}

// isMissed reports a program of the control plane whose credential is here, and which the kubelet would run.
func (c *hostCheck) isMissed(component string) bool {
	own := map[string]string{APIServer: APIServerCert, ControllerManager: "controller-manager.conf", Scheduler: "scheduler.conf"}[component]
	return c.want.ControlPlane && c.host.Components[Kubelet].PID != 0 && !c.host.BeforeKubeadm && c.host.Credentials[own].Cert.Exists
}

func (c *hostCheck) checkProcess(name string, process state.KubeProcess) {
	restart := Restart{Component: name, Recover: c.broken(name)}
	var unloaded []finding.Finding
	if process.PID == 0 {
		if process.Fault == "" {
			c.warn(finding.New(finding.NotRunning, name, "it is not running, and will load its files when it starts"))
		}
		// systemd or the kubelet may start it before the changes are made.
		unloaded = c.comingChanges(name, nil)
	} else {
		stale, doubts := CheckProcess(name, process, c.filesReadAtStart(name), c.host.Now)
		c.warn(doubts...)
		unloaded = slices.Concat(stale, c.comingChanges(name, stale))
		anyway := CheckMemory(process, c.want.RenewBefore, c.host.Now)
		if reason, outdated := c.want.outdated[name]; outdated {
			anyway = append(anyway, reason)
		}
		if restart.Reasons = slices.Concat(unloaded, anyway); len(anyway) > 0 {
			restart.Replaces = process.PID
		}
		restart.Recover = restart.Recover || c.want.breaks && len(restart.Reasons) > 0
	}
	for _, reason := range unloaded {
		if reason.Code != finding.SerialDiffers && !slices.Contains(restart.Files, reason.Path) {
			restart.Files = append(restart.Files, reason.Path)
		}
	}
	if len(unloaded)+len(restart.Reasons) > 0 || restart.Recover || process.PID != 0 && c.mustVerify(name, process) {
		c.Restarts = append(c.Restarts, restart)
	}
}

// MemoryPath stands for the certificate that an API server makes at its start, and keeps in no file.
const MemoryPath = APIServer + " (in memory)"

// CheckMemory finds that certificate near its end. Only a restart renews it, so no threshold makes it due before its last third.
func CheckMemory(process state.KubeProcess, renewBefore time.Duration, now time.Time) []finding.Finding {
	cert := process.Memory.Leaf()
	if cert == nil || pki.ValidAt(cert, now) && (!rules.NearEnd(cert, 0, now) || !rules.NearEnd(cert, renewBefore, now)) {
		return nil
	}
	return finding.One(finding.MemoryDue, MemoryPath, "the server works only while this is valid, %s", validity(cert))
}

// checkGuests names the static pods that keep a login which has changed, or is about to.
func (c *hostCheck) checkGuests() {
	for _, guest := range c.host.Guests {
		for _, id := range guest.Files {
			if held := c.host.Credentials[id]; len(c.change(id).Writes) > 0 || state.ChangedSince(held.Cert.Modified, guest.Started) {
				c.warn(finding.New(finding.FilesNewer, held.Path(), "the static pod of %s keeps the old one; restart it yourself", guest.Manifest))
			}
		}
	}
}

// readsAtStart reports a credential that the component does not load again by itself.
func (h Host) readsAtStart(component string, kind Kind) bool {
	return kind.heldBy(component) && !kind.Live ||
		slices.ContainsFunc(h.Named, func(n Named) bool { return n.Component == component && n.Holds == kind.ID() && n.readsOnce() })
}

// mustVerify reports whether the component should load a change by itself, which only its ports can confirm.
func (c *hostCheck) mustVerify(component string, process state.KubeProcess) bool {
	switch component {
	case APIServer:
		return c.issues(c.host, APIServerCert)
	case KubeadmEtcd:
		return c.issues(c.host, EtcdServerCert) || c.issues(c.host, EtcdPeerCert) ||
			c.host.Authorities[EtcdCA].Cert.Modified.After(process.Started)
	default:
		return false
	}
}

// filesReadAtStart leaves out the serving certificates: the port is better evidence.
func (c *hostCheck) filesReadAtStart(component string) []state.File {
	var files []state.File
	for _, n := range c.host.Named {
		if n.Component == component && c.want.loads != nil && c.want.loads(n) && !c.host.IsEtcdsOwn(n) {
			files = append(files, state.File{Path: n.Path,
				Modified: cmp.Or(c.host.material(n.Holds).Modified, c.host.Credentials[n.Holds].Cert.Modified)})
		}
	}
	files = slices.Compact(files)
	if serving := c.host.Kubelet.RotatingServing; component == Kubelet && serving != nil && path.Base(serving.Link) == KubeletIssuedServing {
		files = append(files, serving.File)
	}
	for _, kind := range c.host.Kinds() {
		credential, exists := c.host.Credentials[kind.ID()]
		switch {
		case !exists || !c.host.readsAtStart(component, kind) || kind.Name == KubeletCert:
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
		if change.IsCopy() || !c.host.readsAtStart(component, c.host.Kind(change.Name)) {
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

// wouldNotStart reports a component that stays broken after this run, and so is left as it is.
// A fault that nothing else has reported fails the run, unless nothing runs here.
func (c *hostCheck) wouldNotStart(component string, faults []finding.Finding) bool {
	// A controller manager goes on with a key that has left the disk. That matters once it has to restart, unless a rotation brings another.
	mayWait := len(c.comingChanges(component, nil)) == 0 || c.authorities[ClusterCA].shift.other != nil
	for _, fault := range faults {
		fault.Message += ", so " + component + " would not start and work"
		switch {
		case slices.ContainsFunc(c.Blocked, func(known Blocked) bool { return known.Path == fault.Path }):
		case c.host.Components[Kubelet].PID != 0 && (fault.Code != finding.CAKeyMissing || !mayWait), c.host.Components[component].Fault != "":
			c.Blocked = append(c.Blocked, Blocked{Finding: fault, Cause: finding.WouldNotStart})
		default:
			c.warn(fault)
		}
	}
	isBroken := func(kind Kind) bool { return kind.heldBy(component) && c.staysBroken(kind) }
	return len(faults) > 0 || slices.ContainsFunc(c.host.Kinds(), isBroken) || component == KubeadmEtcd && c.authorities[EtcdCA].Disputed
}

func (c *hostCheck) staysBroken(kind Kind) bool {
	return slices.ContainsFunc(c.Blocked, func(blocked Blocked) bool {
		return blocked.Name == kind.ID() && slices.Contains(breakingCodes, blocked.Code)
	})
}

// broken reports whether this run repairs a credential without which the component cannot work.
// Any of them counts for the kubelet, which is what starts the others again.
func (c *hostCheck) broken(component string) bool {
	for _, change := range c.Changes {
		kind := c.host.Kind(change.Name)
		affected := kind.heldBy(component) || kind.Component == KubeadmEtcd && component == APIServer ||
			kind.Component != "" && component == Kubelet
		if affected && len(change.Writes) > 0 && finding.Has(change.Reasons, breakingCodes...) {
			return true
		}
	}
	return false
}
