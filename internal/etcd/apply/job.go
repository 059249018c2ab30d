package apply

import (
	"cmp"
	"context"
	"crypto/x509"
	"path/filepath"
	"slices"

	etcdlive "clustercerts/internal/etcd/live"
	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/files/certstore"
	"clustercerts/internal/finding"
	"clustercerts/internal/signer"
)

// Job brings one directory to what is wanted of it.
type Job struct {
	Want etcdplan.Wanted
	// SignsIn, if set, is a directory of this host with the CA's key. The job then needs no delivery.
	SignsIn string
	// Delivery is nil until a CA holder has answered.
	Delivery  *signer.Delivery
	CheckMode bool
	Warn      func(format string, args ...any)

	standalone etcdplan.Standalone
	signer     *x509.Certificate
}

// Outcome is what a job found and did.
type Outcome struct {
	Changes []etcdplan.Change
	Before  etcdplan.Dir
	// After is nil when the changes were not made.
	After *etcdplan.Dir
	// Request is what a CA holder must answer first. Staged is set if that took a new key.
	Request *signer.Request
	Staged  bool
}

// Alone completes a job that has no order, from the host itself. It looks only at an etcd that uses the directory.
func (j *Job) Alone(asked etcdplan.Standalone, envFile, configDir, manifestDir string) error {
	want := &j.Want
	want.Standalone, want.PluginDirs = true, []string{"/etc/calico/certs", "/etc/cilium/certs"}
	// Another directory may hold a pair of the same name, for a trial or for another etcd.
	want.OnlyHardLinks = filepath.Clean(want.Dir) != "/etc/ssl/etcd/ssl"
	want.Referenced = ReferencedByKubernetes(want.Dir, configDir, cmp.Or(manifestDir, filepath.Join(configDir, "manifests")))
	config, installed, err := etcdlive.Target{Service: "etcd", EnvFile: envFile}.Load()
	if files := Within(want.Dir, config.Files()); err == nil && installed && len(files) > 0 {
		want.Referenced = append(want.Referenced, files...)
		asked.Local, err = config.Observe(context.Background())
	}
	if err != nil {
		return err
	}
	if j.Delivery != nil {
		asked.Offered = j.Delivery.Issuer
	}
	dir, err := Observe(*want)
	j.standalone = asked
	if j.Want, j.signer = asked.Want(*want, dir); j.signer != nil {
		j.SignsIn = j.Want.Dir
	}
	return err
}

// Run takes the lock only if there is something to change.
func (j Job) Run() (Outcome, error) {
	if j.Delivery != nil && j.Delivery.Refusal != nil {
		return Outcome{}, j.Delivery.Refusal
	}
	if j.Delivery != nil && j.Delivery.Now.After(j.Want.Now) {
		j.Want.Now = j.Delivery.Now
	}
	dir, err := Observe(j.Want)
	if err != nil {
		return Outcome{}, err
	}
	changes := etcdplan.Changes(j.Want, dir)
	j.warnIfAlone(etcdplan.BundleWarnings(dir.CA.Cert, j.signer, j.Want.Now))
	if err := j.standalone.CheckSigner(j.Want, j.signer, changes); err != nil {
		return Outcome{}, err
	}
	if j.CheckMode || len(changes) == 0 {
		return Outcome{Changes: changes, Before: dir}, nil
	}
	owner, err := certstore.LookupOwner(j.Want.Owner, j.Want.Group)
	if err != nil {
		j.Warn("new files belong to the user who runs this: %v", err)
	}
	session, err := Begin(j.Want, owner)
	if err != nil {
		return Outcome{}, err
	}
	defer session.Close()
	return j.change(session, dir)
}

func (j Job) change(session *Session, unlocked etcdplan.Dir) (Outcome, error) {
	delivery, request, err := j.obtain(session)
	if err != nil {
		return Outcome{}, err
	}
	outcome := Outcome{Changes: session.Changes, Before: session.Before, Request: request}
	if request == nil && j.Want.Hold {
		return Outcome{Before: session.Before, Staged: true}, session.hold(delivery)
	}
	if request != nil {
		staged, err := Observe(j.Want)
		outcome.Staged = !slices.Equal(staged.Leftovers, unlocked.Leftovers)
		return outcome, err
	}
	after, err := session.Apply(delivery)
	if err == nil {
		outcome.After = &after
		j.warnIfAlone(etcdplan.SubjectsLost(session.Before, after))
		err = checkOwnerGetsIn(j.Want) // The directory may not have been there when it was surveyed.
	}
	return outcome, err
}

// warnIfAlone says what the plan would otherwise have said.
func (j Job) warnIfAlone(findings []finding.Finding) {
	for _, fault := range findings {
		if j.Want.Standalone {
			j.Warn("%s", fault)
		}
	}
}

// obtain returns the certificates to install, or else the request that a CA holder must answer.
func (j Job) obtain(session *Session) (signer.Delivery, *signer.Request, error) {
	if j.Delivery != nil {
		return *j.Delivery, nil, nil
	}
	request, err := session.Request()
	if request == nil || j.SignsIn == "" {
		return signer.Delivery{}, request, err
	}
	own := etcdplan.Host{Name: j.Want.Host, Report: &etcdplan.Report{Dir: session.Before}}
	delivery, err := BatchFor(j.SignsIn, etcdplan.Order{Host: own, Wanted: j.Want, Changes: session.Changes}).SignFor(own.Name, *request)
	return delivery, nil, err
}
