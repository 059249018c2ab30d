package apply

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	"clustercerts/internal/files/certstore"
	"clustercerts/internal/finding"
	"clustercerts/internal/handshake"
	"clustercerts/internal/inventory"
	kubelive "clustercerts/internal/kube/live"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/observe"
)

// tryFirst shows a new login to its server before it is installed, and refuses one that is rejected where the old one gets in.
func (in installer) tryFirst(pair tls.Certificate) error {
	if !in.work.Running {
		return nil
	}
	kind, credential := in.seen.Kind(in.change.Name), in.seen.Credentials[in.change.Name]
	door, found := kubelive.DoorFor(kind, credential, in.seen, in.work.Paths)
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

// Check does what the plan asks at the end of a round. silent is what could not be tried.
func Check(check kubeplan.Check) (connected int, silent []string, err error) {
	if check.Programs {
		err = awaitPrograms(check.Paths)
	}
	connected, silent, loginErr := tryLogins(check)
	// A login that is rejected is the cause, and a program that does not work its effect.
	if err = cmp.Or(loginErr, err); err != nil || len(check.Signers) == 0 || !kubelive.SignsRequests(check.Paths) {
		return connected, silent, err
	}
	api, err := kubelive.LocalAPI(check.Paths)
	for _, signer := range check.Signers {
		if err == nil {
			err = api.TrySigner(signer)
		}
	}
	switch manager := (kubelive.Component{Name: kubeplan.ControllerManager, Paths: check.Paths}); {
	case errors.Is(err, kubelive.ErrNoRequest):
		return connected, append(silent, "a login from the controller manager: "+err.Error()), nil
	case err != nil:
		return connected, silent, finding.Refuse(finding.NotWorking, "see which files its --cluster-signing flags name, and run again",
			"the controller manager gives out no login that works: %v\n%s", err, manager.Log())
	default:
		return connected + len(check.Signers), silent, nil
	}
}

// awaitPrograms allows for one that is between two starts.
func awaitPrograms(paths inventory.KubePaths) error {
	const patience = time.Minute
	var down kubelive.Component
	err := kubelive.Await(patience, func() error {
		seen, err := observe.Kube(paths)
		for _, name := range kubeplan.Components {
			if fault := seen.Components[name].Fault; fault != "" {
				down = kubelive.Component{Name: name, Paths: paths}
				return errors.New(fault)
			}
		}
		down.Name = ""
		return err
	})
	if down.Name == "" {
		return err
	}
	return finding.Refuse(finding.OutOfService, "mend what its log shows, and run again", "%s does not work: %v\n%s", down.Name, err,
		down.Log())
}

// tryLogins connects with each of the named logins, as its files are now. A server that does not answer is no fault of theirs.
func tryLogins(check kubeplan.Check) (connected int, silent []string, err error) {
	seen, err := look(check.Paths)
	if err != nil {
		return 0, nil, err
	}
	for _, name := range check.Logins {
		kind, credential := seen.Kind(name), seen.Credentials[name]
		door, found := kubelive.DoorFor(kind, credential, seen, check.Paths)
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

// TryBeforeRestart says why the component could not connect with the kubeconfigs that it is about to load, or is nil.
func TryBeforeRestart(seen kubeplan.Host, component string, paths inventory.KubePaths) error {
	for _, n := range seen.Named {
		login := seen.Credentials[n.Holds]
		if n.Component != component || n.Option != "kubeconfig" || login.Config == nil {
			continue
		}
		door, found := kubelive.DoorFor(seen.Kind(n.Holds), login, seen, paths)
		if pair, unusable := inUse(login).Load(); found && unusable == nil {
			if err := door.Try(pair).Err; err != nil {
				return fmt.Errorf("%s cannot connect to %s: %w", n.Path, door.Address, err)
			}
		}
	}
	return nil
}
