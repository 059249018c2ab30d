package etcddir

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"clustercerts/internal/certstore"
	"clustercerts/internal/etcdpki"
	"clustercerts/internal/history"
	"clustercerts/internal/host"
	"clustercerts/internal/pki"
	"clustercerts/internal/signer"
	"clustercerts/internal/state"
)

const fileMode fs.FileMode = 0o640

var errRaced = errors.New("the request was refused, or another run changed the directory meanwhile\n" +
	"hint: see the warnings of the signing task, and run again")

// Session is a locked directory with the changes that it needs.
type Session struct {
	want     etcdpki.Wanted
	executor *host.Executor
	store    *certstore.Store
	Before   etcdpki.Dir
	Changes  []etcdpki.Change
}

// Begin locks the directory, and only then observes and decides.
func Begin(want etcdpki.Wanted, owner certstore.Owner) (*Session, error) {
	executor := &host.Executor{Owner: owner, PublicMode: fileMode, SecretMode: fileMode}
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
	changes := etcdpki.Changes(want, dir)
	if err := want.CheckUnchanged(dir, changes); err != nil {
		executor.Close()
		return nil, err
	}
	store.NoBackup = etcdpki.SharedKeyFiles(want, dir, changes)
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
		case change.Action == etcdpki.CommitKey:
			err = s.store.CommitKey(change.Name)
		case change.Action == etcdpki.IssueLeaf:
			issue := s.want.Issue(change, s.Before.Leaves[change.Kind])
			request.Proofs[string(change.Kind)], err = s.executor.Prove(s.home(change.Kind), issue)
		case change.Action == etcdpki.PlaceCAKey && !s.Before.HoldsKey(change.Certs[0]):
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

func (s *Session) home(kind etcdpki.Kind) host.Home { return homeOf(s.want.Dir, s.want.Host, kind) }

func homeOf(dir, name string, kind etcdpki.Kind) host.Home {
	return host.Home{Cert: filepath.Join(dir, kind.CertName(name)), Key: filepath.Join(dir, kind.KeyName(name))}
}

// Apply carries the changes out, and proves by observing again that none is left.
func (s *Session) Apply(delivery signer.Delivery) (etcdpki.Dir, error) {
	for _, change := range s.Changes {
		if change.Action != etcdpki.IssueLeaf {
			continue
		}
		if err := s.checkDelivered(change, leafIn(delivery, change)); err != nil {
			return etcdpki.Dir{}, err
		}
	}
	for _, change := range s.Changes {
		if err := s.apply(change, delivery); err != nil {
			return etcdpki.Dir{}, err
		}
	}
	done := s.want
	done.Force, done.Redate = false, false
	// A new key may have inherited an unsafe mode, and the one-time key has served.
	for attempt := range 2 {
		after, err := Observe(done)
		left := etcdpki.Changes(done, after)
		if err != nil || len(left) == 0 {
			return after, err
		}
		for _, change := range left {
			if attempt > 0 || change.Action != etcdpki.SetMode && change.Action != etcdpki.Discard {
				return after, fmt.Errorf("after the change, this is still wrong: %s", change.Findings[0])
			}
			if err := s.apply(change, delivery); err != nil {
				return after, err
			}
		}
	}
	return etcdpki.Dir{}, errRaced
}

func (s *Session) apply(change etcdpki.Change, delivery signer.Delivery) error {
	defer history.Because(change.Findings)()
	switch change.Action {
	case etcdpki.WriteCerts:
		return s.store.Write(change.Name, change.Certs.PEM(), fileMode)
	case etcdpki.WriteTrustStore:
		return writeTrustStore(change.Name, change.Certs)
	case etcdpki.PlaceCAKey:
		return s.placeCAKey(change, delivery)
	case etcdpki.IssueLeaf:
		return s.installAndProve(change.Kind, s.delivery(change, leafIn(delivery, change)))
	case etcdpki.WriteLedger:
		return s.writeLedger(s.want.Ledger)
	case etcdpki.CommitKey:
		key, err := readKey(s.store.Path(change.Name))
		if err != nil || key != nil && pki.KeyIDOf(key.Public()) == s.Before.Leaves[change.Kind].Staged {
			return err // Request has done it.
		}
		return s.store.CommitKey(change.Name)
	case etcdpki.LinkAlias:
		return s.store.Symlink(change.Name, s.store.Path(change.Source))
	case etcdpki.LinkPlugin:
		return s.linkPlugin(change)
	case etcdpki.SetMode:
		return s.store.Chmod(change.Name, change.Mode)
	case etcdpki.SetOwner:
		return s.store.Chown(change.Name)
	case etcdpki.DiscardBackups:
		return s.store.DiscardBackups(change.Name)
	case etcdpki.Remove:
		return s.store.Remove(change.Name)
	default:
		return s.store.Discard(change.Name)
	}
}

// leafIn leaves the chain out, since the host knows better than etcd_sign which one its file is to have.
func leafIn(delivery signer.Delivery, change etcdpki.Change) pki.Certs {
	certs := delivery.Certs[string(change.Kind)]
	return certs[:min(1, len(certs))]
}

// checkDelivered comes before any change, so that one bad certificate leaves the whole directory as it was.
func (s *Session) checkDelivered(change etcdpki.Change, leaf pki.Certs) error {
	home := s.home(change.Kind)
	if len(leaf) > 0 {
		if key, staged := home.FindKey(pki.KeyIDOf(leaf[0].PublicKey)); key != nil && (staged || !change.NewKey) {
			_, err := s.delivery(change, leaf).Judge()
			return cmp.Or(s.want.CheckDelivered(change.Kind, leaf), err)
		}
	}
	return fmt.Errorf("no certificate was delivered for %s: %w", home.Key, errRaced)
}

func (s *Session) delivery(change etcdpki.Change, leaf pki.Certs) host.Delivery {
	issue := s.want.Issue(change, s.Before.Leaves[change.Kind])
	return host.Delivery{
		Home: s.home(change.Kind), Issue: issue, Certs: slices.Concat(leaf, issue.Chain), Roots: s.want.Issuers, Now: s.want.Now,
	}
}

func (s *Session) writeLedger(entries state.Ledger) error {
	if s.Before.Ledger.Covers(entries) {
		return nil
	}
	return s.store.Overwrite(etcdpki.LedgerFile, []byte(s.Before.Ledger.Merged(entries).String()), fileMode)
}

func (s *Session) placeCAKey(change etcdpki.Change, delivery signer.Delivery) error {
	key, err := host.SigningKey(s.want.Dir, KeyFiles(s.want.Dir), pki.KeyIDOf(change.Certs[0].PublicKey), delivery)
	if err == nil {
		err = s.executor.StageKey(s.store.Path(change.Name), key)
	}
	if err != nil {
		return err
	}
	return s.store.CommitKey(change.Name)
}

func (s *Session) linkPlugin(change etcdpki.Change) error {
	store, err := certstore.Open(filepath.Dir(change.Name), certstore.Self)
	if err != nil {
		return err
	}
	defer store.Close()
	return store.HardLink(filepath.Base(change.Name), s.store.Path(change.Source))
}
