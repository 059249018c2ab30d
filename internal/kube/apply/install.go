package apply

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"time"

	"clustercerts/internal/files"
	"clustercerts/internal/files/certstore"
	"clustercerts/internal/kube/atrest"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/kubeconfig"
	"clustercerts/internal/pki"
	"clustercerts/internal/report/history"
	"clustercerts/internal/signer"
)

// Apply makes the host's changes, and returns those that it made. One credential that fails does not hold up the others.
func Apply(work kubeplan.Work, delivery signer.Delivery) (done []kubeplan.Change, err error) {
	if delivery.Refusal != nil {
		return nil, delivery.Refusal
	}
	for _, change := range work.Changes {
		// A copy waits, since its original may be the one that failed.
		if err != nil && change.IsCopy() && !work.OnController {
			continue
		}
		failure := apply(work, change, delivery)
		if err = errors.Join(err, failure); failure == nil {
			done = append(done, change)
		} else if change.Place != nil {
			return done, err // The rest was planned for a host that has this file.
		}
	}
	if slices.ContainsFunc(done, func(change kubeplan.Change) bool { return change.Place != nil || change.NeedsKey() }) {
		err = errors.Join(err, dropSealKey(work))
	}
	return done, err
}

// apply makes one change, and then sees that the files show it.
func apply(work kubeplan.Work, change kubeplan.Change, delivery signer.Delivery) error {
	certs := delivery.Certs[change.Key()]
	if work.OnController {
		return applyOnController(work, change, certs)
	}
	if change.Encryption != nil {
		defer history.Because(change.Reasons)()
		return atrest.Apply(context.Background(), work, change, delivery)
	}
	in := installer{Executor: newExecutor(), work: work, change: change, certs: certs, delivery: delivery}
	defer in.Close()
	if err := in.look(); err != nil {
		return err
	}
	defer history.Because(change.Reasons)()
	if err := in.write(); err != nil {
		return err
	}
	seen, err := look(work.Paths)
	if err == nil && !seen.Shows(change, certs) {
		return files.Overwritten(change.Path)
	}
	return err
}

type installer struct {
	*files.Executor
	work     kubeplan.Work
	seen     kubeplan.Host
	change   kubeplan.Change
	certs    pki.Certs
	delivery signer.Delivery
}

// look takes the lock first where the change has a precondition, so that this holds until the write.
func (in *installer) look() (err error) {
	if in.change.Place != nil {
		if _, err := in.Lock(filepath.Dir(in.change.Path)); err != nil {
			return err
		}
	}
	if in.seen, err = look(in.work.Paths); err != nil || in.change.Place == nil {
		return err
	}
	return in.seen.CheckUnchanged(*in.change.Place, in.change.Path)
}

func (in installer) write() error {
	if isOne, err := in.follow(); isOne {
		return err
	}
	switch in.change.Does {
	case kubeplan.RepairContexts:
		return in.repairContexts()
	case kubeplan.RemoveTemporary:
		_, err := in.Lock(filepath.Dir(in.change.Path)) // Taking the lock removes them.
		return err
	case kubeplan.RelinkPlugin:
		return in.relink()
	}
	for path, mode := range in.change.Modes {
		chmod := func(store *certstore.Store, name string) error { return store.Chmod(name, mode) }
		if err := in.Edit(path, chmod); err != nil {
			return err
		}
	}
	home, config := homeOf(in.seen, in.change.Name), in.kubeconfig()
	embeds := in.change.Issue != nil && home.Embedded
	if embeds {
		home = config
	}
	in.Through = ownLinks(in.seen, in.change.Name)
	if err := in.install(home); err != nil {
		return err
	}
	if !embeds && (in.change.CA != nil || in.change.UseCurrent) {
		if err := in.EditContext(config, in.useCurrent); err != nil {
			return err
		}
	}
	return in.SettleKey(home)
}

func (in installer) install(home files.Home) error {
	issue := in.change.Issue
	if issue == nil {
		return nil
	}
	delivery := files.Delivery{Home: home, Issue: issue.Issue, Certs: in.certs, Roots: in.seen.Roots(*issue, in.certs)}
	delivery.Now = timeToJudge(in.work, *issue)
	pair, err := delivery.Judge()
	if err == nil {
		err = in.tryFirst(pair)
	}
	if err == nil {
		err = in.Install(delivery)
	}
	link := map[string]string{
		kubeplan.KubeletIssuedFile: kubeplan.KubeletCurrentLink, kubeplan.KubeletIssuedServing: kubeplan.KubeletServingLink,
	}[filepath.Base(home.Cert)]
	if err != nil || link == "" {
		return err
	}
	return in.Edit(home.Cert, func(store *certstore.Store, _ string) error {
		return store.Symlink(link, home.Cert)
	})
}

func timeToJudge(work kubeplan.Work, issue kubeplan.Issue) time.Time {
	if issue.Outside {
		return signer.After(work.Now)
	}
	return work.Now
}

// kubeconfig is the credential's kubeconfig, with the change's repairs to it.
func (in installer) kubeconfig() files.Home {
	return amended(kubeconfigOf(in.seen.Credentials[in.change.Name]), in.change)
}

// amended has the change's repairs made in the same write as anything else.
func amended(home files.Home, change kubeplan.Change) files.Home {
	data, _, _ := certstore.Read(home.Cert)
	if _, err := kubeconfig.ParseContext(data, home.Context); err != nil && change.Server != "" {
		home.Context, home.Rebuild = "", func() (*kubeconfig.File, error) { return kubeconfig.New(change.Server, change.User) }
	}
	home.Amend = func(context kubeconfig.Context) {
		if change.CA != nil {
			context.SetCA(kubeconfig.Source{Data: change.CA.PEM()})
		}
		if change.Server != "" {
			context.SetServer(change.Server)
		}
	}
	return home
}

func (in installer) useCurrent(context kubeconfig.Context) {
	if link := (kubeconfig.Source{Path: in.seen.Kubelet.Current.Cert.Path}); in.change.UseCurrent {
		context.SetClient(link, link)
	}
}
