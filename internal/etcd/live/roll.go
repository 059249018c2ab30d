package live

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/finding"
	"clustercerts/internal/report/history"
	"clustercerts/internal/state"
)

// Roll is one member's part in a rolling restart. It is safe to run on all members at once.
type Roll struct {
	Config Config
	// Restart may return before the new process is up. Log returns the end of its output.
	Restart func(context.Context) error
	Log     func() string
	// Reload comes before a restart that loads new settings or a new binary.
	Reload func(context.Context) error

	// Policy is drift, change or never.
	Policy string
	// Planned is drift that check mode has not written to the disk.
	Planned []finding.Finding
	// Serial is the caller's word that it takes the members in turn, and stops at a failure. Another caller may be at work.
	Serial, AllowOutage, CheckMode bool
	// BackupPrefix is "" for no snapshot.
	BackupPrefix, Etcdctl string
	// Timeout bounds the restart and the catch-up together.
	Timeout time.Duration
}

// Outcome is what a Roll found and did.
type Outcome struct {
	Before, After state.EtcdProcess
	Drift         []finding.Finding
	// Restarted is true in check mode too, where it is a prediction.
	Restarted bool
	Snapshot  string
	Warnings  []string
}

func (o *Outcome) warn(format string, args ...any) {
	o.Warnings = append(o.Warnings, fmt.Sprintf(format, args...))
}

// Run restarts the member if it has drifted and that is safe.
func (r Roll) Run(ctx context.Context) (Outcome, error) {
	var outcome Outcome
	if needed, err := r.look(ctx, &outcome); !needed || err != nil {
		return outcome, err
	}
	a := r.Config.connect()
	defer a.close()
	if r.CheckMode {
		err := r.clear(ctx, a, outcome.Before)
		outcome.Restarted = err == nil
		return outcome, err
	}
	// These refusals do not depend on whose turn it is.
	if err := etcdplan.CheckStart(outcome.Before, time.Now()); err != nil {
		return outcome, err
	}
	turn, err := r.takeTurn(ctx, a, &outcome)
	if err != nil {
		return outcome, err
	}
	if turn != nil {
		defer turn.End(ctx)
	}
	err = r.restartInTurn(ctx, a, turn, &outcome)
	if err != nil && outcome.Restarted && turn != nil {
		_ = turn.grant(ctx, rollFailed)
	}
	return outcome, err
}

// look observes the member and reports whether it needs a restart.
func (r Roll) look(ctx context.Context, outcome *Outcome) (bool, error) {
	process, err := r.Config.Observe(ctx)
	drift, unknown := etcdplan.Drift(process, r.Policy == "change", time.Now())
	if r.CheckMode && r.Planned != nil && process.Running {
		// A member with a broken pair completes no handshake until the repair.
		if drift = r.Planned; etcdplan.CheckStart(process, time.Now()) != nil {
			unknown = nil
		}
	}
	outcome.Before, outcome.After, outcome.Drift = process, process, drift
	switch {
	case err != nil:
		return false, err
	case r.Policy == "never":
		outcome.Drift = append(outcome.Drift, unknown...)
		return false, nil
	case len(drift) > 0 || len(unknown) == 0:
		return len(drift) > 0, nil
	}
	outcome.Drift = unknown
	if err := etcdplan.CheckStart(process, time.Now()); err != nil {
		return false, err
	}
	return false, finding.Refuse(finding.DriftUnknown, "look at its log, and restart it by hand if it hangs",
		"cannot tell whether %s has loaded its files: %s", process.Service, unknown[0])
}

// clear is every check that must pass before a restart.
func (r Roll) clear(ctx context.Context, a *api, process state.EtcdProcess) error {
	// Where check mode held back a repair, the files on disk say nothing about the restart.
	if r.CheckMode && r.Planned != nil {
		if etcdplan.CheckStart(process, time.Now()) != nil {
			return nil //nolint:nilerr // the repair would remove this fault
		}
	} else if err := a.preflight(ctx, process); err != nil {
		return err
	}
	if r.AllowOutage {
		return nil
	}
	return etcdplan.GateMember(process)
}

func (r Roll) restartInTurn(ctx context.Context, a *api, turn *Turn, outcome *Outcome) error {
	// Another run may have restarted this member while this one waited.
	if needed, err := r.look(ctx, outcome); !needed || err != nil {
		return err
	}
	if err := r.clear(ctx, a, outcome.Before); err != nil {
		return err
	}
	defer r.snapshotOnce(ctx, turn, outcome.Before, outcome)()
	if r.Reload != nil && len(etcdplan.StartupDrift(outcome.Before.Startup)) > 0 {
		if err := r.Reload(ctx); err != nil {
			return err
		}
	}
	// A snapshot can take minutes.
	current := outcome.Before
	current.Cluster = a.membership(ctx)
	if err := etcdplan.GateMember(current); err != nil && !r.AllowOutage {
		return err
	}
	if turn != nil && !turn.IsHeld(ctx) && !r.AllowOutage {
		return finding.Refuse(finding.LockUnavailable, "run again", "refusing to restart %s: the lock in etcd was lost", r.Config.Service)
	}
	return r.restart(ctx, outcome)
}

// restart waits for the member to catch up, and checks that its drift is gone.
func (r Roll) restart(ctx context.Context, outcome *Outcome) error {
	ctx, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	outcome.Restarted = true
	history.Restart(r.Config.Service, outcome.Drift)
	err := r.Restart(ctx)
	if err == nil {
		outcome.After, err = r.Config.AwaitHealthy(ctx, outcome.Before.PID)
	}
	if err != nil {
		return finding.Refuse(finding.RestartFailed,
			"repair this member first, or correct the setting that stopped it and run again; no other member is restarted",
			"%s did not come back: %v\n%s", r.Config.Service, err, r.Log())
	}
	if left, _ := etcdplan.Drift(outcome.After, false, time.Now()); len(left) > 0 {
		return finding.Refuse(left[0].Code,
			"etcd reads another file: look for a bind mount of a single file, or a flag or drop-in that overrides its settings",
			"%s still differs from its files after a restart: %s", r.Config.Service, left[0])
	}
	if ignored := outcome.After.Startup.Settings(); len(ignored) > 0 && outcome.Before.Startup.Edited {
		outcome.warn("%s did not take %s from %s: what starts it overrides that file, or does not read it",
			r.Config.Service, strings.Join(ignored, ", "), outcome.After.Startup.EnvFile)
	}
	return nil
}

// AwaitHealthy waits until a process other than oldPID follows the leader and has caught up.
func (c Config) AwaitHealthy(ctx context.Context, oldPID int) (state.EtcdProcess, error) {
	seen := "the old process is still running"
	for ; ctx.Err() == nil; time.Sleep(pollEvery) {
		if current, _ := c.process(); oldPID != 0 && current.PID == oldPID {
			continue
		}
		process, err := c.Observe(ctx)
		ailment := process.Cluster.Ailment(process.Cluster.Own())
		switch {
		case err != nil:
			return process, err
		case ctx.Err() != nil:
		case !process.Running:
			seen = "nothing listens on " + c.client.address
		case oldPID != 0 && process.PID == oldPID:
		case ailment != "":
			seen = "it " + ailment
		case process.Client.Problem == "":
			return process, nil
		}
	}
	return state.EtcdProcess{}, errors.New("the time ran out, and " + seen)
}
