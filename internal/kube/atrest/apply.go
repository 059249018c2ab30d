package atrest

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"clustercerts/internal/encryption"
	"clustercerts/internal/files"
	"clustercerts/internal/files/certstore"
	"clustercerts/internal/finding"
	kubelive "clustercerts/internal/kube/live"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/pki"
	"clustercerts/internal/signer"
)

// Apply makes one change.
func Apply(ctx context.Context, work kubeplan.Work, change kubeplan.Change, delivery signer.Delivery) error {
	order, dir := *change.Encryption, work.Paths.CertDir
	executor := &files.Executor{Owner: certstore.Self}
	defer executor.Close()
	if change.Does == kubeplan.SetEncryption {
		if _, err := executor.Lock(dir); err != nil {
			return err
		}
	}
	h, err := read(dir, order.File)
	if err == nil {
		err = order.Saw.Check(order.File, h.Precondition())
	}
	switch server := (kubelive.Component{Name: kubeplan.APIServer, Paths: work.Paths}); {
	case err != nil:
		return err
	case change.Does == kubeplan.RewriteValues:
		return h.rewrite(ctx, server)
	case change.Does == kubeplan.ScrubEtcd:
		return h.scrub(ctx, storesOf(server))
	default:
		return h.set(executor, work, order, delivery)
	}
}

// set stores the keys before the record that names them, and both before the file. The keyring stands in for backups.
func (h held) set(executor *files.Executor, work kubeplan.Work, order kubeplan.EncryptionChange, delivery signer.Delivery) error {
	dir := work.Paths.CertDir
	sealKey, _, _ := certstore.Read(files.SealKeyPath(dir))
	for _, id := range order.Needs {
		if secret, err := pki.UnsealSecret(delivery.Sealed[id], sealKey); err != nil || h.ring.Add(secret) != id {
			return fmt.Errorf("no key was delivered for %s\nhint: see the warnings of the signing task, and run again", order.File)
		}
	}
	if order.Job != nil && order.Job.To.ID == "" {
		record := *order.Job
		record.To.ID, order.Job = h.ring.Add(encryption.NewSecret()), &record
	}
	write := func(path string, content func(old []byte) ([]byte, error)) error {
		return executor.Edit(certstore.Resolved(path), func(store *certstore.Store, name string) error {
			old, _, err := certstore.Read(store.Path(name))
			if err != nil {
				return err
			}
			data, err := content(old)
			if err != nil || bytes.Equal(data, old) {
				return err
			}
			return store.Overwrite(name, data, 0o600)
		})
	}
	var err error
	if order.Job != nil || h.Shape != nil {
		err = write(filepath.Join(dir, kubeplan.KeyringFile), func(old []byte) ([]byte, error) { return h.ring.AppendTo(old, work.Now), nil })
	}
	if err == nil && order.Job != nil {
		record := func([]byte) ([]byte, error) { return json.MarshalIndent(order.Job, "", "  ") }
		err = write(filepath.Join(dir, kubeplan.EncryptionRecordFile), record)
	}
	if err == nil && order.Shape != nil {
		err = write(order.File, func([]byte) ([]byte, error) { return order.Shape.Render(h.ring) })
	}
	return err
}

func (h held) isStale(v value) bool { return v.counts && v.key != h.Shape.KeysOf(v.Resource)[0] }

// rewrite goes on past objects that are refused, so that one run names them all. It gives up where nearly none gets through.
func (h held) rewrite(ctx context.Context, server kubelive.Component) error {
	const atOnce, hopeless = 8, 200
	api, err := kubelive.NeededAPI(server.Paths)
	if err != nil {
		return err
	}
	rewriter := api.Rewriter(atOnce)
	defer rewriter.Close()
	var calls errgroup.Group
	var mutex sync.Mutex
	var refused []string
	calls.SetLimit(atOnce)
	err = storesOf(server).walk(ctx, h.ring, false, h.Shape.Covers, func(v value) error {
		if h.isStale(v) {
			calls.Go(func() error {
				if err := rewriter.Rewrite(v.Object); err != nil {
					mutex.Lock()
					defer mutex.Unlock()
					refused = append(refused, fmt.Sprintf("%s (%v)", v.path, err))
				}
				return nil
			})
		}
		mutex.Lock()
		defer mutex.Unlock()
		if len(refused) >= hopeless {
			return errors.New("too many were refused")
		}
		return nil
	})
	if _ = calls.Wait(); refused == nil {
		return err
	}
	slices.Sort(refused)
	return finding.Refuse(finding.NotRewritten,
		"see why with kubectl patch --type=merge -p {}; let a webhook admit it, or delete the object. Both keys stay until then. Run again",
		"the API did not store these anew: %s", finding.Some(refused))
}

// scrub passes over a cluster for which nothing is encrypted, as etcd-events mostly is.
func (h held) scrub(ctx context.Context, etcd stores) error {
	for i, cluster := range etcd.clusters {
		encrypts := i == 0
		for resource, at := range etcd.apart {
			encrypts = encrypts || at == i && h.Shape.KeysOf(resource)[0] != encryption.Plain
		}
		if !encrypts {
			continue
		}
		err := cluster.Scrub(ctx, etcd.prefix, func(path, content []byte) error {
			// What no key opens, old or new, is a value whose free pages have been partly used again.
			if v := etcd.valueAt(i, h.ring, h.Shape.Covers, path, content); h.isStale(v) && !v.key.IsLost() {
				return finding.Refuse(finding.NotRewritten, "run again", "%s is under %s", v.path, v.key)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
