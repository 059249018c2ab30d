// Package retired tries credentials from before a rotation on this host's servers, as someone with a copy of the host would.
// It finds them in the backups. Each refusal counts only beside a credential of today that gets in.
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

	"clustercerts/internal/certstore"
	"clustercerts/internal/etcdpki"
	"clustercerts/internal/finding"
	"clustercerts/internal/handshake"
	"clustercerts/internal/host"
	"clustercerts/internal/inventory"
	"clustercerts/internal/kube"
	"clustercerts/internal/kubeconfig"
	"clustercerts/internal/kubepki"
	"clustercerts/internal/observe"
	"clustercerts/internal/pki"
	"clustercerts/internal/state"
)

// Outcome has a sentence for each credential that was refused, and for each server on which none could be tried.
type Outcome struct{ Refused, Untried []string }

// attempt reports whether a credential gets in.
type attempt func() (bool, error)

func (o *Outcome) try(server string, current attempt, old map[string]attempt) error {
	if len(old) == 0 {
		o.Untried = append(o.Untried, server+": this host has no backup of a credential that is retired")
		return nil
	}
	admitted, err := current()
	if errors.Is(err, kube.ErrUntried) {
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
		o.Refused = append(o.Refused, server+" refuses "+name)
	}
	return nil
}

func inconclusive(server string, why error) error {
	return finding.Refuse(finding.CannotProbe, "repair it, and run again", "cannot tell whether %s refuses old credentials: %v", server, why)
}

// Etcd tries both ports of each member on this host.
func (o *Outcome) Etcd(ctx context.Context, dir string, report etcdpki.Report) error {
	logins := oldLogins(observe.Backups("ca.pem", dir), observe.Backups("*", dir), report.Dir.Ledger, handshake.TrialUser)
	for _, process := range report.Processes {
		for _, port := range process.Ports() {
			endpoint := state.Endpoint{Address: port.Address, Peer: port.Address == process.Peer.Address}
			admits := func(login tls.Certificate) (bool, error) { return handshake.Admits(ctx, endpoint, login) }
			own := host.Home{Cert: port.Pair.Cert.Path, Key: port.Pair.Key.Path}
			if err := o.try(process.Service+" at "+port.Address, loading(own, admits), attempts(logins, admits)); err != nil {
				return err
			}
		}
	}
	return nil
}

// Kube tries this host's API server, and kubeadm's etcd.
func (o *Outcome) Kube(ctx context.Context, paths inventory.KubePaths, seen kubepki.Host) error {
	keys, ledger := observe.AllSigningKeys(paths.CertDir), seen.Materials[kubepki.LedgerFile].Ledger
	trial := kube.NewTrial(paths, seen, keys)
	backups := observe.Backups("*", paths.ConfigDir, paths.CertDir, filepath.Join(paths.CertDir, "etcd"),
		filepath.Dir(seen.Kubelet.IssuedPath()))
	for _, name := range []string{kubepki.AdminConf, "front-proxy-client", kubepki.EtcdClientCert} {
		ca, current := kubepki.KindNamed(name).CA, seen.Credentials[name]
		if _, runs := seen.Components[kubepki.VerifierOf(ca)]; !runs || current.Leaf() == nil {
			continue
		}
		admits := func(login tls.Certificate) (bool, error) { return trial.Login(ctx, ca, login) }
		caFile := seen.Authorities[ca].Cert.Path
		logins := oldLogins(observe.Backups(filepath.Base(caFile), filepath.Dir(caFile)), backups, ledger, current.Leaf().Subject.CommonName)
		own := host.Home{Cert: current.Cert.Path, Key: current.Key.Path, Embedded: current.Config != nil && !current.Config.Refers}
		if err := o.try(kubepki.VerifierOf(ca), loading(own, admits), attempts(logins, admits)); err != nil {
			return err
		}
	}
	tokens := map[string]attempt{}
	for key := range keys {
		if ledger.RetiresKey(key) {
			tokens["a new token from the old sa.key "+string(key[:8])] = func() (bool, error) { return trial.AccountKey(key) }
		}
	}
	return o.try(kubepki.APIServer, func() (bool, error) { return trial.AccountKey(seen.Materials[kubepki.AccountKeyFile].Key) }, tokens)
}

func loading(home host.Home, admits func(tls.Certificate) (bool, error)) attempt {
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

// oldLogins has the newest backup of each login that a retired CA signed, and a fresh one from each such CA whose key is there.
func oldLogins(caBackups, backups []string, ledger state.Ledger, user string) map[string]tls.Certificate {
	logins, keys := map[string]tls.Certificate{}, observe.ReadKeyring(backups...)
	var cas pki.Certs
	for _, path := range caBackups {
		for _, ca := range slices.DeleteFunc(certsIn(path), ledger.Keeps) {
			id := pki.KeyIDOf(ca.PublicKey)
			if cas = append(cas, ca); keys[id] == nil {
				continue
			}
			// An expired CA signs nothing.
			if login, err := handshake.TrialLogin(pki.CA{Cert: ca, Key: keys[id]}, user, nil); err == nil {
				logins[fmt.Sprintf("a new certificate from the old %s %s", original(path), id[:8])] = login
			}
		}
	}
	for _, path := range backups {
		leaf := certsIn(path).Leaf()
		if leaf == nil || leaf.IsCA || !pki.Allows(leaf, x509.ExtKeyUsageClientAuth) || (pki.Certs{leaf}).Issuer(cas) == nil {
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
