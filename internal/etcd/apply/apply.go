package apply

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/files"
	"clustercerts/internal/files/certstore"
	"clustercerts/internal/pki"
	"clustercerts/internal/report/history"
	"clustercerts/internal/signer"
	"clustercerts/internal/state"
)

const fileMode fs.FileMode = 0o640

var errRaced = errors.New("the request was refused, or another run changed the directory meanwhile\n" +
	"hint: see the warnings of the signing task, and run again")

// Session is a locked directory with the changes that it needs.
type Session struct {
	want     etcdplan.Wanted
	executor *files.Executor
	store    *certstore.Store
	Before   etcdplan.Dir
	Changes  []etcdplan.Change
}

// Begin locks the directory, and only then observes and decides.
func Begin(want etcdplan.Wanted, owner certstore.Owner) (*Session, error) {
	executor := &files.Executor{Owner: owner, PublicMode: fileMode, SecretMode: fileMode}
	store, err := executor.Lock(want.Dir)
	if err != nil {
		return nil, err
	}
	dir, err := Observe(want)
	if err != nil {
		executor.Close()
		return nil, err
	}
	// Check mode reports these, so a real run does too.
	dir.Leftovers = append(dir.Leftovers, store.Swept...)
	changes := etcdplan.Changes(want, dir)
	if err := want.CheckUnchanged(dir, changes); err != nil {
		executor.Close()
		return nil, err
	}
	store.NoBackup = etcdplan.SharedKeyFiles(want, dir, changes)
	return &Session{want: want, executor: executor, store: store, Before: dir, Changes: changes}, nil
}

// Close releases the lock.
func (s *Session) Close() { s.executor.Close() }

// Request stages the keys that the changes need and returns what to ask of a CA
// holder, or nil. It touches no file in use, except to finish an interrupted pair.
func (s *Session) Request() (*signer.Request, error) {
	request := signer.Request{Proofs: map[string]signer.Proof{}}
	for _, change := range s.Changes {
		var err error
		switch {
		case change.Action == etcdplan.CommitKey:
			err = s.store.CommitKey(change.Name)
		case change.Action == etcdplan.IssueLeaf:
			issue := s.want.Issue(change, s.Before.Leaves[change.Kind])
			request.Proofs[string(change.Kind)], err = s.executor.Prove(s.home(change.Kind), issue)
		case change.Action == etcdplan.PlaceCAKey && !s.Before.HoldsKey(change.Certs[0]):
			request.Recipient, err = s.executor.Recipient(s.want.Dir)
		}
		if err != nil {
			return nil, err
		}
	}
	if len(request.Proofs) == 0 && request.Recipient == nil {
		return nil, nil
	}
	return &request, nil
}

func (s *Session) home(kind etcdplan.Kind) files.Home { return homeOf(s.want.Dir, s.want.Host, kind) }

func homeOf(dir, name string, kind etcdplan.Kind) files.Home {
	return files.Home{Cert: filepath.Join(dir, kind.CertName(name)), Key: filepath.Join(dir, kind.KeyName(name))}
}

// Apply carries the changes out, and proves by observing again that none is left.
func (s *Session) Apply(delivery signer.Delivery) (etcdplan.Dir, error) {
	for _, change := range s.Changes {
		if change.Action != etcdplan.IssueLeaf {
			continue
		}
		if err := s.checkDelivered(change, leafIn(delivery, change)); err != nil {
			return etcdplan.Dir{}, err
		}
	}
	for _, change := range s.Changes {
		if err := s.apply(change, delivery); err != nil {
			return etcdplan.Dir{}, err
		}
	}
	done := s.want
	done.Force, done.Redate = false, false
	// A new key may have inherited an unsafe mode, and the one-time key has served.
	for attempt := range 2 {
		after, err := Observe(done)
		left := etcdplan.Changes(done, after)
		if err != nil || len(left) == 0 {
			return after, err
		}
		for _, change := range left {
			if attempt > 0 || change.Action != etcdplan.SetMode && change.Action != etcdplan.Discard {
				return after, fmt.Errorf("after the change, this is still wrong: %s", change.Findings[0])
			}
			if err := s.apply(change, delivery); err != nil {
				return after, err
			}
		}
	}
	return etcdplan.Dir{}, errRaced
}

func (s *Session) apply(change etcdplan.Change, delivery signer.Delivery) error {
	defer history.Because(change.Findings)()
	switch change.Action {
	case etcdplan.WriteCerts:
		return s.store.Write(change.Name, change.Certs.PEM(), fileMode)
	case etcdplan.WriteTrustStore:
		return writeTrustStore(change.Name, change.Certs)
	case etcdplan.PlaceCAKey:
		return s.placeCAKey(change, delivery)
	case etcdplan.IssueLeaf:
		return s.installAndProve(change.Kind, s.delivery(change, leafIn(delivery, change)))
	case etcdplan.WriteLedger:
		return s.writeLedger(s.want.Ledger)
	case etcdplan.CommitKey:
		key, err := certstore.Key(s.store.Path(change.Name))
		if err != nil || key != nil && pki.KeyIDOf(key.Public()) == s.Before.Leaves[change.Kind].Staged {
			return err // Request has done it.
		}
		return s.store.CommitKey(change.Name)
	case etcdplan.LinkAlias:
		return s.store.Symlink(change.Name, s.store.Path(change.Source))
	case etcdplan.LinkPlugin:
		return s.linkPlugin(change)
	case etcdplan.SetMode:
		return s.store.Chmod(change.Name, change.Mode)
	case etcdplan.SetOwner:
		return s.store.Chown(change.Name)
	case etcdplan.DiscardBackups:
		return s.store.DiscardBackups(change.Name)
	case etcdplan.Remove:
		return s.store.Remove(change.Name)
	default:
		return s.store.Discard(change.Name)
	}
}

// leafIn leaves the chain out, since the host knows better than etcd_sign which one its file is to have.
func leafIn(delivery signer.Delivery, change etcdplan.Change) pki.Certs {
	certs := delivery.Certs[string(change.Kind)]
	return certs[:min(1, len(certs))]
}

// checkDelivered comes before any change, so that one bad certificate leaves the whole directory as it was.
func (s *Session) checkDelivered(change etcdplan.Change, leaf pki.Certs) error {
	home := s.home(change.Kind)
	if len(leaf) > 0 {
		if key, staged := home.FindKey(pki.KeyIDOf(leaf[0].PublicKey)); key != nil && (staged || !change.NewKey) {
			_, err := s.delivery(change, leaf).Judge()
			return cmp.Or(s.want.CheckDelivered(change.Kind, leaf), err)
		}
	}
	return fmt.Errorf("no certificate was delivered for %s: %w", home.Key, errRaced)
}

func (s *Session) delivery(change etcdplan.Change, leaf pki.Certs) files.Delivery {
	issue := s.want.Issue(change, s.Before.Leaves[change.Kind])
	return files.Delivery{
		Home: s.home(change.Kind), Issue: issue, Certs: slices.Concat(leaf, issue.Chain), Roots: s.want.Issuers, Now: s.want.Now,
	}
}

func (s *Session) writeLedger(entries state.Ledger) error {
	if s.Before.Ledger.Covers(entries) {
		return nil
	}
	return s.store.Overwrite(etcdplan.LedgerFile, []byte(s.Before.Ledger.Merged(entries).String()), fileMode)
}

func (s *Session) placeCAKey(change etcdplan.Change, delivery signer.Delivery) error {
	key, err := files.SigningKey(s.want.Dir, KeyFiles(s.want.Dir), pki.KeyIDOf(change.Certs[0].PublicKey), delivery)
	if err == nil {
		err = s.executor.StageKey(s.store.Path(change.Name), key)
	}
	if err != nil {
		return err
	}
	return s.store.CommitKey(change.Name)
}

func (s *Session) linkPlugin(change etcdplan.Change) error {
	store, err := certstore.Open(filepath.Dir(change.Name), certstore.Self)
	if err != nil {
		return err
	}
	defer store.Close()
	return store.HardLink(filepath.Base(change.Name), s.store.Path(change.Source))
}
