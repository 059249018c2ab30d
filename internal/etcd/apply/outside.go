package apply

import (
	"crypto"
	"errors"
	"path/filepath"
	"strings"

	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/files/certstore"
	"clustercerts/internal/job"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
	"clustercerts/internal/signer"
)

// OutsideBatch is what the round needs of the outside signer. roots, if any, are the CAs that an intermediate must be under.
func OutsideBatch(round etcdplan.Plan, cluster etcdplan.Cluster, roots pki.Certs) (batch signer.Batch) {
	batch.Now, batch.Divisible, batch.First = cluster.Now(), !round.Again, round.First
	if ask := round.Ask; ask != nil {
		batch.Orders = []signer.Order{{
			Label: etcdplan.CAName, Issue: ask.Issue, Issuers: roots, Replaces: ask.Replaces, Proof: signer.Proof{CSR: ask.CSR},
		}}
	}
	for _, order := range round.Orders {
		for _, change := range order.Changes {
			if change.Action != etcdplan.IssueLeaf || !order.Wanted.Outside {
				continue
			}
			vars := order.Host.Vars
			if order.Host.Client != nil {
				vars = cluster.Members()[0].Vars
			}
			old := order.Host.Report.Dir.Leaves[change.Kind]
			batch.Orders = append(batch.Orders, signer.Order{
				Host: order.Host.Name, Name: string(change.Kind), Label: label(order.Host, change.Kind),
				Issue: order.Wanted.Issue(change, old), Issuers: order.Wanted.Issuers[:1], Replaces: pki.Serial(old.Leaf()),
				NoShorter: vars.AsksForLife(),
			})
		}
	}
	return batch
}

func label(host etcdplan.Host, kind etcdplan.Kind) string {
	switch stem := strings.TrimSuffix(kind.CertName(host.Name), ".pem"); {
	case host.Client != nil:
		return "etcd-" + host.Name
	case kind != kind.Role():
		return "etcd-" + stem + "@" + host.Name
	default:
		return "etcd-" + stem
	}
}

// hold keeps each certificate beside its staged key, for a later round to install.
func (s *Session) hold(delivery signer.Delivery) error {
	for _, change := range s.Changes {
		if change.Action != etcdplan.IssueLeaf {
			continue
		}
		leaf := leafIn(delivery, change)
		if err := s.checkDelivered(change, leaf); err != nil {
			return err
		}
		if err := s.store.StageKey(change.Name, leaf.PEM(), fileMode); err != nil {
			return err
		}
	}
	return nil
}

// wantsIntermediate reports whether the CA that the plan calls for is the outside signer's to sign.
func (p Planner) wantsIntermediate(request etcdplan.CARequest) bool {
	return p.Goal.Outside && !p.Goal.Keyless && (request.Renew == nil || !rules.IsRoot(request.Renew))
}

// signedCA joins the signer's answer to the key that was made for it.
func (p Planner) signedCA(dir string) (pki.CA, error) {
	if len(p.Signed) == 0 {
		return pki.CA{}, errors.New("the outside signer was asked for a CA, but signed_ca is empty")
	}
	key, err := certstore.Key(filepath.Join(dir, etcdplan.RequestKeyFile))
	if err == nil && (key == nil || !pki.KeyIDOf(key.Public()).Fits(p.Signed[0])) {
		return signer.LoadCA(KeyFiles(dir), p.Signed[0])
	}
	return pki.CA{Cert: p.Signed[0], Key: key}, err
}

// askFirst puts the round that asks the outside signer before a job that has passed its rehearsal.
func (p Planner) askFirst(
	rehearsed etcdplan.Plan, planner etcdplan.Host, request etcdplan.CARequest, ca pki.CA,
) (round etcdplan.Plan, err error) {
	does := "First the outside signer is asked for every certificate. Nothing in use changes until all are there."
	if !p.Goal.Keyless {
		does = "First the outside signer is asked for the CA, whose key is on " + planner.Name + ". A stand-in was rehearsed."
	}
	switch {
	case p.Goal.DryRun:
		rehearsed.Summary = append([]string{does}, rehearsed.Summary...)
		return rehearsed, nil
	case p.Goal.Keyless:
		round, err = etcdplan.AskAhead(p.Cluster, p.Goal)
	default:
		round, err = p.askForCA(planner, request, ca)
	}
	round.Again, round.Summary, round.Warnings = true, []string{does}, rehearsed.Warnings
	round.Rounds = append([]string{job.RequestPhase + ": ask the outside signer"}, rehearsed.Rounds...)
	return round, err
}

// askForCA is the round that asks for an intermediate. standIn has the key to use, unless an earlier run left one waiting.
func (p Planner) askForCA(planner etcdplan.Host, request etcdplan.CARequest, standIn pki.CA) (etcdplan.Plan, error) {
	identity := pki.Identity{CommonName: etcdplan.CAName, Validity: planner.Vars.CAValidity(), IsCA: true}
	key, err := standIn.Key, error(nil)
	if old := request.Renew; old != nil {
		identity.CommonName, identity.Organization, identity.RawSubject = old.Subject.CommonName, old.Subject.Organization, old.RawSubject
	} else if key, err = keepRequestKey(planner, key); err != nil {
		return etcdplan.Plan{}, err
	}
	ask := &etcdplan.CAOrder{Replaces: pki.Serial(request.Renew)}
	ask.Issue = rules.Issue{Identity: identity, Outside: true, Ends: pki.LeafEnd(nil, identity.Validity, p.Cluster.Now())}
	ask.CSR, err = pki.NewRequestFor(key, identity)
	return etcdplan.Plan{Progress: job.Progress{Phase: job.RequestPhase}, Ask: ask}, err
}

func keepRequestKey(planner etcdplan.Host, fresh crypto.Signer) (crypto.Signer, error) {
	owner, _ := certstore.LookupOwner(planner.Vars.Owner, planner.Vars.Group) // etcd_cert warns about an owner that does not exist.
	store, err := certstore.Open(planner.Vars.CertDir, owner)
	if err != nil {
		return nil, err
	}
	defer store.Close()
	waiting, err := certstore.Key(store.Path(etcdplan.RequestKeyFile))
	if err != nil || waiting != nil && planner.Vars.Key().Describes(waiting.Public()) {
		return waiting, err
	}
	encoded, err := pki.EncodeKey(fresh)
	if err != nil {
		return nil, err
	}
	return fresh, store.Overwrite(etcdplan.RequestKeyFile, encoded, 0o600)
}
