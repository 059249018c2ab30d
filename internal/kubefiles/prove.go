package kubefiles

import (
	"crypto/tls"
	"fmt"

	"clustercerts/internal/certstore"
	"clustercerts/internal/finding"
	"clustercerts/internal/handshake"
	"clustercerts/internal/kube"
	"clustercerts/internal/kubepki"
)

// tryFirst shows a new login to its server before it is installed, and refuses one that is rejected where the old one gets in.
func (in installer) tryFirst(pair tls.Certificate) error {
	if !in.work.Running {
		return nil
	}
	kind, credential := kubepki.KindNamed(in.change.Name), in.seen.Credentials[in.change.Name]
	door, found := kube.DoorFor(kind, credential, in.seen, in.work.Paths)
	if !found {
		return nil
	}
	answer := door.Try(pair)
	if answer.Verdict != handshake.Rejected {
		return nil
	}
	if old, unusable := inUse(credential).Load(); unusable != nil || door.Try(old).Verdict != handshake.Admitted {
		return nil //nolint:nilerr // The old one is no better, and the closing check has the last word.
	}
	return finding.Refuse(finding.NotWorking,
		"see which CA file "+kind.Verifier+" is started with, and that its clock is right; then run again",
		"refusing to install the new %s: %s at %s lets the old one in, and %v", credential.Path(), kind.Verifier, door.Address, answer.Err)
}

// Check connects with each of the named logins, as its files are now. A server that does not answer is no fault of theirs.
func Check(check kubepki.Check) (connected int, silent []string, err error) {
	if len(check.Kubeconfigs) > 0 {
		return checkOnController(check.Kubeconfigs)
	}
	seen, err := look(check.Paths)
	if err != nil {
		return 0, nil, err
	}
	for _, name := range check.Logins {
		kind, credential := kubepki.KindNamed(name), seen.Credentials[name]
		door, found := kube.DoorFor(kind, credential, seen, check.Paths)
		if !found {
			continue
		}
		pair, fault := inUse(credential).Load()
		if fault == nil {
			answer := door.Try(pair)
			if fault = answer.Err; answer.Verdict == handshake.Unreachable {
				silent = append(silent, fmt.Sprintf("%s on %s at %s: %v", credential.Path(), kind.Verifier, door.Address, fault))
				continue
			}
		}
		if fault != nil {
			hint := "the log of " + kind.Verifier + " says why; audit.yml shows what differs, and the files from " +
				"before are in " + certstore.BackupDir
			return connected, silent, finding.Refuse(finding.NotWorking, hint,
				"%s cannot connect to %s at %s: %v", credential.Path(), kind.Verifier, door.Address, fault)
		}
		connected++
	}
	return connected, silent, nil
}
