// Package retired tries what a job has retired on this host's servers, as someone with a copy of the host would.
// It finds those credentials in the backups. Each refusal counts only beside a credential of today that gets in.
// It also takes away what else such a copy would hold: kubeadm's secrets, and backups of keys in use.
package retired

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/files"
	"clustercerts/internal/files/certstore"
	"clustercerts/internal/finding"
	"clustercerts/internal/handshake"
	"clustercerts/internal/inventory"
	"clustercerts/internal/job"
	kubelive "clustercerts/internal/kube/live"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/kubeconfig"
	"clustercerts/internal/observe"
	"clustercerts/internal/pki"
	"clustercerts/internal/report/history"
	"clustercerts/internal/report/outcome"
	"clustercerts/internal/state"
)

// Proof gathers the servers' answers to the credentials of one job.
type Proof struct {
	Job     job.Record
	Refused []outcome.Refusal
	// Untried has a sentence for each server that takes no token at all.
	Untried []string
}

// attempt reports whether a credential gets in.
type attempt func() (bool, error)

func (o *Proof) try(server string, current attempt, old map[string]attempt) error {
	if len(old) == 0 && o.Job.Over {
		return nil // The backups may be removed after the job, and a host that has joined since has none.
	}
	if len(old) == 0 {
		return finding.Refuse(finding.Unproven, "the keys are replaced; copy "+certstore.BackupDir+" from a host that has it, or try by hand",
			"nothing could be tried on %s: this host has no backup of a credential that the job has retired", server)
	}
	admitted, err := current()
	if errors.Is(err, kubelive.ErrUntried) {
		o.Untried = append(o.Untried, fmt.Sprintf("%s: %v", server, err))
		return nil
	}
	if !admitted {
		return inconclusive(server, errors.Join(errors.New("a credential of today does not get in either"), err))
	}
	for _, name := range slices.Sorted(maps.Keys(old)) {
		switch admitted, err := old[name](); {
		case err != nil:
			return inconclusive(server, err)
		case admitted:
			return finding.Refuse(finding.CARetired, "see which CA and key files it is started with, restart it, and run again",
				"%s still accepts %s", server, name)
		}
		refusal := outcome.Refusal{Server: server, Credential: name}
		o.Refused = append(o.Refused, refusal)
		history.Refusal(refusal, "the job that retired the CA "+pki.Fingerprint(o.Job.CAs[kubeplan.ClusterCA].Leaf()))
	}
	return nil
}

func inconclusive(server string, why error) error {
	return finding.Refuse(finding.CannotProbe, "repair it, and run again", "cannot tell whether %s refuses old credentials: %v", server, why)
}

// Etcd tries both ports of each member on this host.
func (o *Proof) Etcd(ctx context.Context, dir string, report etcdplan.Report) error {
	logins := oldLogins(etcdplan.CAFile, o.Job.Etcd.Leaf(), certstore.Backups("*", dir), handshake.TrialUser)
	for _, process := range report.Processes {
		for _, port := range process.Ports() {
			endpoint := state.Endpoint{Address: port.Address, Peer: port.Address == process.Peer.Address}
			admits := func(login tls.Certificate) (bool, error) { return handshake.Admits(ctx, endpoint, login) }
			own := files.Home{Cert: port.Pair.Cert.Path, Key: port.Pair.Key.Path}
			if err := o.try(process.Service+" at "+port.Address, loading(own, admits), attempts(logins, admits)); err != nil {
				return err
			}
		}
	}
	return nil
}

// Kube tries this host's API server, and kubeadm's etcd.
func (o *Proof) Kube(ctx context.Context, paths inventory.KubePaths, seen kubeplan.Host) error {
	keys := observe.AllSigningKeys(paths.CertDir)
	trial := kubelive.NewTrial(paths, seen, keys)
	backups := certstore.Backups("*", paths.ConfigDir, paths.CertDir, filepath.Join(paths.CertDir, "etcd"),
		filepath.Dir(seen.Kubelet.IssuedPath()))
	for _, name := range []string{kubeplan.AdminConf, "front-proxy-client", kubeplan.EtcdClientCert} {
		ca, current := kubeplan.KindNamed(name).CA, seen.Credentials[name]
		if _, runs := seen.Components[kubeplan.VerifierOf(ca)]; !runs || current.Leaf() == nil {
			continue
		}
		admits := func(login tls.Certificate) (bool, error) { return trial.Login(ctx, ca, login) }
		logins := oldLogins(kubeplan.CertFile(ca), o.Job.CAs[ca].Leaf(), backups, current.Leaf().Subject.CommonName)
		own := files.Home{Cert: current.Cert.Path, Key: current.Key.Path, Embedded: current.Config != nil && !current.Config.Refers}
		if err := o.try(kubeplan.VerifierOf(ca), loading(own, admits), attempts(logins, admits)); err != nil {
			return err
		}
	}
	tokens := map[string]attempt{}
	if key := o.Job.AccountKey; keys[key] != nil {
		tokens["a new token from the old sa.key "+string(key[:8])] = func() (bool, error) { return trial.AccountKey(key) }
	}
	return o.try(kubeplan.APIServer, func() (bool, error) { return trial.AccountKey(seen.Materials[kubeplan.AccountKeyFile].Key) }, tokens)
}

func loading(home files.Home, admits func(tls.Certificate) (bool, error)) attempt {
	return func() (bool, error) {
		login, err := home.Load()
		if err != nil {
			return false, err
		}
		return admits(login)
	}
}

func attempts(logins map[string]tls.Certificate, admits func(tls.Certificate) (bool, error)) map[string]attempt {
	all := map[string]attempt{}
	for name, login := range logins {
		all[name] = func() (bool, error) { return admits(login) }
	}
	return all
}

// oldLogins has the newest backup of each login that the CA signed, and a fresh one if its key is there.
func oldLogins(caFile string, ca *x509.Certificate, backups []string, user string) map[string]tls.Certificate {
	if ca == nil {
		return nil
	}
	logins, keys := map[string]tls.Certificate{}, observe.ReadKeyring(backups...)
	if id := pki.KeyIDOf(ca.PublicKey); keys[id] != nil {
		// An expired CA signs nothing.
		if login, err := handshake.TrialLogin(pki.CA{Cert: ca, Key: keys[id]}, user, nil); err == nil {
			logins[fmt.Sprintf("a new certificate from the old %s %s", caFile, id[:8])] = login
		}
	}
	for _, path := range backups {
		leaf := certsIn(path).Leaf()
		if leaf == nil || leaf.IsCA || !pki.Allows(leaf, x509.ExtKeyUsageClientAuth) || !pki.SignedBy(leaf, ca) {
			continue
		}
		if key := keys[pki.KeyIDOf(leaf.PublicKey)]; key != nil {
			logins["the old "+original(path)] = tls.Certificate{Certificate: [][]byte{leaf.Raw}, PrivateKey: key}
		}
	}
	return logins
}

func original(backup string) string {
	name, _, _ := strings.Cut(filepath.Base(backup), "@")
	return name
}

func certsIn(path string) pki.Certs {
	data, _, _ := certstore.Read(path)
	if context, err := kubeconfig.ParseCurrent(data); err == nil {
		data = context.Cert().Data
	}
	certs, _ := pki.ParseCerts(data)
	return certs
}
