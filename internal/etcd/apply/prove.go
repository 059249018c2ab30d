package apply

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/files"
	"clustercerts/internal/files/certstore"
	"clustercerts/internal/finding"
	"clustercerts/internal/handshake"
	"clustercerts/internal/observe"
	"clustercerts/internal/state"
)

// installAndProve tries a new leaf on the live ports. If they took the old pair and do not take this one, the old pair goes back.
func (s *Session) installAndProve(kind etcdplan.Kind, delivery files.Delivery) error {
	restore, err := s.executor.Keep(delivery.Home)
	if err == nil {
		err = s.executor.Install(delivery)
	}
	if err != nil || len(s.want.Proof[kind]) == 0 {
		return err
	}
	fault := s.try(kind, s.want.Proof[kind])
	if fault == nil {
		return nil
	}
	outcome := "the old one was of no use either, so the new one stays"
	if s.Before.Leaves[kind].Works(s.Before.CA.Cert.Certs, s.want.Now) {
		if err := restore(); err != nil {
			return errors.Join(fault, err)
		}
		outcome = "the old one is back in place"
	}
	return finding.Refuse(finding.NotWorking,
		"etcd's log on that member says why; correct its settings or the inventory's names, then run again",
		"the new %s does not work, and %s: %v", delivery.Home.Cert, outcome, fault)
}

// try blames the new pair only for what it can cause. Another member may be waiting for its own repair in the same round.
func (s *Session) try(kind etcdplan.Kind, endpoints []state.Endpoint) error {
	results, err := connect(s.want.Dir, s.want.Host, kind, endpoints)
	for _, result := range results {
		servesIt := result.Host == s.want.Host && kind.Role() == etcdplan.MemberCert
		if result.Verdict == handshake.Rejected || result.Verdict == handshake.Unserved && servesIt {
			return describe(result)
		}
	}
	return err
}

func connect(dir, name string, kind etcdplan.Kind, endpoints []state.Endpoint) ([]handshake.Result, error) {
	pair, err := homeOf(dir, name, kind).Load()
	if err != nil {
		return nil, err
	}
	roots, err := observe.Bundle(filepath.Join(dir, etcdplan.CAFile))
	return handshake.Try(context.Background(), endpoints, pair, roots.Certs), err
}

func describe(result handshake.Result) error {
	return fmt.Errorf("etcd on %s, at %s: %w", result.Host, result.Address, result.Err)
}

// Check connects with each of the host's pairs. A port that does not answer at all is returned, and is no failure of the files.
func Check(check etcdplan.Check) (connected int, silent []string, err error) {
	for _, kind := range slices.Sorted(maps.Keys(check.Proof)) {
		if len(check.Proof[kind]) == 0 {
			continue
		}
		results, err := connect(check.Dir, check.Host, kind, check.Proof[kind])
		for _, result := range results {
			switch result.Verdict {
			case handshake.Admitted:
				connected++
			case handshake.Unreachable:
				silent = append(silent, describe(result).Error())
			default:
				err = describe(result)
			}
		}
		if err != nil {
			return connected, silent, finding.Refuse(finding.NotWorking,
				"etcd's log on that member says why; audit.yml shows what differs, and the files from before are in "+certstore.BackupDir,
				"%s cannot connect with %s: %v", check.Host, filepath.Join(check.Dir, kind.CertName(check.Host)), err)
		}
	}
	return connected, silent, nil
}
