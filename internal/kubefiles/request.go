// Package kubefiles carries out the changes that kubepki orders for Kubernetes' files.
// It finds every file again by its credential's name.
package kubefiles

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"clustercerts/internal/certstore"
	"clustercerts/internal/host"
	"clustercerts/internal/inventory"
	"clustercerts/internal/kubepki"
	"clustercerts/internal/observe"
	"clustercerts/internal/plan"
	"clustercerts/internal/signer"
	"clustercerts/internal/state"
)

// newExecutor gives new files the modes that kubeadm does.
func newExecutor() *host.Executor {
	return &host.Executor{Owner: certstore.Self, PublicMode: 0o644, SecretMode: 0o600}
}

// look finds every credential that a plan can name, whether or not its program runs now.
func look(paths inventory.KubePaths) (kubepki.Host, error) {
	seen, err := observe.KubeFiles(paths, kubepki.Components...)
	for _, kind := range kubepki.Kinds {
		if _, exists := seen.Credentials[kind.Name]; !exists && kind.Form == plan.InKubeconfig {
			seen.Credentials[kind.Name] = kind.Absent(paths)
		}
	}
	// A new CA's key is written before its certificate.
	for _, ca := range plan.Filter(kubepki.CAs, func(ca kubepki.CA) bool { return err == nil && !seen.Authorities[ca].Cert.Exists }) {
		home := caAt(filepath.Join(paths.CertDir, kubepki.CertFile(ca)))
		if seen.Authorities[ca], err = observe.Pair(home.Cert, home.Key); err != nil {
			break
		}
	}
	return seen, err
}

// Request makes a signing request for each certificate to be issued, staging a new key where one is needed.
func Request(work kubepki.Work) (request signer.Request, err error) {
	var seen kubepki.Host
	if !work.OnController {
		if seen, err = look(work.Paths); err != nil {
			return request, err
		}
	}
	executor := newExecutor()
	request.Proofs = map[string]signer.Proof{}
	for _, change := range plan.Filter(work.Changes, kubepki.Change.Issues) {
		home := homeOf(seen, change.Name)
		switch {
		case work.OnController:
			home = kubeconfigAt(change.Path, change.Context)
		case change.Does == kubepki.RenewSecret:
			home = secretHome(work, change)
		case change.Place != nil:
			home = caAt(change.Path)
		}
		proof, err := executor.Prove(home, change.Issue.Issue)
		if executor.Close(); err != nil {
			return request, err
		}
		proof.Held = change.Issue.Reuses
		request.Proofs[change.Key()] = proof
	}
	if slices.ContainsFunc(work.Changes, kubepki.Change.NeedsKey) {
		defer executor.Close()
		request.Recipient, err = executor.Recipient(work.Paths.CertDir)
	}
	return request, err
}

// homeOf is where a new certificate for the credential goes. The kubelet's has a file of ours, behind the kubelet's own link.
func homeOf(seen kubepki.Host, name string) host.Home {
	if name == kubepki.KubeletConf {
		return host.Home{Cert: seen.Kubelet.IssuedPath(), Key: seen.Kubelet.IssuedPath()}
	}
	if serving := seen.Kubelet.RotatingServing; name == kubepki.KubeletCert && serving != nil {
		path := filepath.Join(filepath.Dir(serving.Path), kubepki.KubeletIssuedServing)
		return host.Home{Cert: path, Key: path}
	}
	return inUse(seen.Credentials[name])
}

func caAt(cert string) host.Home {
	return host.Home{Cert: cert, Key: strings.TrimSuffix(cert, ".crt") + ".key"}
}

func inUse(credential state.Credential) host.Home {
	if credential.Config != nil && !credential.Config.Refers {
		return kubeconfigOf(credential)
	}
	return host.Home{Cert: credential.Cert.Path, Key: credential.Key.Path}
}

func kubeconfigOf(credential state.Credential) host.Home {
	return kubeconfigAt(credential.Path(), cmp.Or(credential.Config, &state.Kubeconfig{}).Context)
}

func kubeconfigAt(path, context string) host.Home {
	return host.Home{Cert: path, Key: path, Embedded: true, Context: context}
}
