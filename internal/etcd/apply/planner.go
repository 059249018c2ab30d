package apply

import (
	"errors"
	"path"

	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/files/certstore"
	"clustercerts/internal/finding"
	"clustercerts/internal/job"
	"clustercerts/internal/pki"
	"clustercerts/internal/report/history"
	"clustercerts/internal/signer"
)

// Planner decides a round on a member, and stores the CA that the round calls for.
type Planner struct {
	Cluster etcdplan.Cluster
	Goal    etcdplan.Goal
	// Own is the operator's CA, if there is one.
	Own pki.CA
	// Signed is the outside signer's answer to the round that asked for an intermediate.
	Signed pki.Certs
}

// Next also names the files in which it stored a CA, or would have.
func (p Planner) Next() (_ etcdplan.Plan, stored []finding.Finding, err error) {
	p.Goal.Own = p.Own.Cert
	plan, err := etcdplan.Next(p.Cluster, p.Goal)
	if err != nil || plan.NeedsCA == nil {
		return plan, nil, err
	}
	request := *plan.NeedsCA
	plan, err = p.withNewCA(request)
	if err != nil || request.Renew != nil || plan.Phase == job.RequestPhase {
		return plan, nil, err
	}
	planner, _ := p.planner()
	certName, keyName := request.Files()
	if !request.KeyOnly {
		stored = append(stored, finding.Finding{Code: finding.CAMissing, Path: path.Join(planner.Vars.CertDir, certName)})
	}
	if !p.Goal.Keyless {
		stored = append(stored, finding.Finding{Code: finding.CAKeyMissing, Path: path.Join(planner.Vars.CertDir, keyName)})
	}
	return plan, stored, nil
}

func (p Planner) planner() (etcdplan.Host, error) {
	for _, member := range p.Cluster.Members() {
		if member.Name == p.Goal.Planner {
			return member, nil
		}
	}
	return etcdplan.Host{}, errors.New("the plan must be made on a member that has answered")
}

// withNewCA makes the CA in memory and plans as if it were stored, so that check mode and a refusal leave none behind.
func (p Planner) withNewCA(request etcdplan.CARequest) (etcdplan.Plan, error) {
	cluster, goal, own := p.Cluster, p.Goal, p.Own
	planner, err := p.planner()
	if err != nil {
		return etcdplan.Plan{}, err
	}
	vars, seen := planner.Vars, planner.Report.Dir

	ca := own
	switch {
	case p.wantsIntermediate(request) && goal.Asked():
		ca, err = p.signedCA(vars.CertDir)
	case request.Renew != nil:
		if ca, err = signer.LoadCA(KeyFiles(vars.CertDir), request.Renew); err == nil {
			ca, err = ca.Renew(vars.CAValidity(), cluster.Now())
		}
	case own.Cert == nil:
		ca, err = pki.NewCA(etcdplan.CAName, vars.Key(), vars.CAValidity(), cluster.Now())
	}
	if err != nil {
		return etcdplan.Plan{}, err
	}
	plan, err := etcdplan.Next(cluster, request.Fulfil(ca.Cert, planner.Report, goal))
	if err == nil && plan.NeedsCA != nil {
		err = errors.New("the new CA did not settle the plan\nhint: run again; if that does not help, report a bug")
	}
	if err == nil && !goal.Asked() && (p.wantsIntermediate(request) || goal.Keyless && request.AsNext) {
		return p.askFirst(plan, planner, request, ca)
	}
	// A renewed CA has no new key, and reaches the hosts with their orders.
	if err != nil || request.Renew != nil {
		return plan, err
	}
	if !goal.Keyless {
		plan.Summary = append(plan.Summary, planner.Name+": store the key of a CA that no member had")
	}
	if p.Goal.DryRun {
		return plan, nil
	}
	owner, _ := certstore.LookupOwner(vars.Owner, vars.Group) // etcd_cert warns about an owner that does not exist.
	return plan, storeCA(etcdplan.Places(vars, planner.Report.Referenced), owner, seen, ca, request)
}

// storeCA puts a new CA in the directory, unless another run has changed it since it was seen.
func storeCA(want etcdplan.Wanted, owner certstore.Owner, seen etcdplan.Dir, ca pki.CA, request etcdplan.CARequest) error {
	s, err := Begin(want, owner)
	if err != nil {
		return err
	}
	defer s.Close()
	reasons := finding.One(finding.CAMissing, want.Dir, "the job needs a CA that no member had")
	if request.AsNext {
		reasons = finding.InRotation(reasons)
	}
	defer history.Because(reasons)()
	certName, keyName := request.Files()
	now, then := s.Before.CA, seen.CA
	if request.AsNext {
		now, then = s.Before.Next, seen.Next
	}
	if err := etcdplan.Holding(then.Cert).Check(now.Cert.Path, etcdplan.Holding(now.Cert)); err != nil {
		return err
	}
	if err := s.writeLedger(request.Ledger); err != nil {
		return err
	}
	if ca.Key == nil {
		return s.store.Write(certName, pki.Certs{ca.Cert}.PEM(), fileMode)
	}
	if err := s.executor.StageKey(s.store.Path(keyName), ca.Key); err != nil {
		return err
	}
	if request.KeyOnly {
		return s.store.CommitKey(keyName)
	}
	return s.store.WriteWithStagedKey(certName, pki.Certs{ca.Cert}.PEM(), fileMode, keyName)
}
