// Package apply carries out the changes that kubeplan orders for Kubernetes' files.
// It finds every file again by its credential's name.
package apply

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"clustercerts/internal/files"
	"clustercerts/internal/files/certstore"
	"clustercerts/internal/inventory"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/observe"
	"clustercerts/internal/rules"
	"clustercerts/internal/signer"
	"clustercerts/internal/state"
)

// newExecutor gives new files the modes that kubeadm does.
func newExecutor() *files.Executor {
	return &files.Executor{Owner: certstore.Self, PublicMode: 0o644, SecretMode: 0o600}
}

// look finds every credential that a plan can name, whether or not its program runs now.
func look(paths inventory.KubePaths) (kubeplan.Host, error) {
	seen, err := observe.KubeFiles(paths, kubeplan.Components...)
	for _, kind := range kubeplan.Kinds {
		if _, exists := seen.Credentials[kind.Name]; !exists && kind.Form == rules.InKubeconfig {
			seen.Credentials[kind.Name] = kind.Absent(paths)
		}
	}
	// A new CA's key is written before its certificate.
	for _, ca := range rules.Filter(kubeplan.CAs, func(ca kubeplan.CA) bool { return err == nil && !seen.Authorities[ca].Cert.Exists }) {
		home := caAt(filepath.Join(paths.CertDir, kubeplan.CertFile(ca)))
		if seen.Authorities[ca], err = observe.Pair(home.Cert, home.Key); err != nil {
			break
		}
	}
	return seen, err
}

// Request makes a signing request for each certificate to be issued, staging a new key where one is needed.
func Request(work kubeplan.Work) (request signer.Request, err error) {
	var seen kubeplan.Host
	if !work.OnController {
		if seen, err = look(work.Paths); err != nil {
			return request, err
		}
	}
	executor := newExecutor()
	request.Proofs = map[string]signer.Proof{}
	for _, change := range rules.Filter(work.Changes, kubeplan.Change.Issues) {
		home := homeOf(seen, change.Name)
		switch {
		case work.OnController:
			home = kubeconfigAt(change.Path, change.Context)
		case change.Does == kubeplan.RenewSecret:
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
	if slices.ContainsFunc(work.Changes, kubeplan.Change.NeedsKey) {
		defer executor.Close()
		request.Recipient, err = executor.Recipient(work.Paths.CertDir)
	}
	return request, err
}

// homeOf is where a new certificate for the credential goes. The kubelet's has a file of ours, behind the kubelet's own link.
func homeOf(seen kubeplan.Host, name string) files.Home {
	if name == kubeplan.KubeletConf {
		return files.Home{Cert: seen.Kubelet.IssuedPath(), Key: seen.Kubelet.IssuedPath()}
	}
	if serving := seen.Kubelet.RotatingServing; name == kubeplan.KubeletCert && serving != nil {
		path := filepath.Join(filepath.Dir(serving.Path), kubeplan.KubeletIssuedServing)
		return files.Home{Cert: path, Key: path}
	}
	return inUse(seen.Credentials[name])
}

func caAt(cert string) files.Home {
	return files.Home{Cert: cert, Key: strings.TrimSuffix(cert, ".crt") + ".key"}
}

func inUse(credential state.Credential) files.Home {
	if credential.Config != nil && !credential.Config.Refers {
		return kubeconfigOf(credential)
	}
	return files.Home{Cert: credential.Cert.Path, Key: credential.Key.Path}
}

func kubeconfigOf(credential state.Credential) files.Home {
	return kubeconfigAt(credential.Path(), cmp.Or(credential.Config, &state.Kubeconfig{}).Context)
}

func kubeconfigAt(path, context string) files.Home {
	return files.Home{Cert: path, Key: path, Embedded: true, Context: context}
}
