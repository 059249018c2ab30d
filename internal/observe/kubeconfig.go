package observe

import (
	"cmp"
	"maps"
	"net/url"
	"path/filepath"
	"slices"

	"clustercerts/internal/files/certstore"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/kubeconfig"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

// Contexts observes each context of a kubeconfig as a credential, the current one first. A file with none gives one that says why.
func Contexts(path string) ([]state.Credential, error) {
	file, data, err := File(path)
	staged, stagedErr := Key(certstore.Staged(path))
	config, unusable := kubeconfig.Parse(data)
	if unusable == nil && len(config.Contexts()) == 0 {
		_, unusable = config.Current()
	}
	if unusable != nil && file.Exists {
		file.Problem = unusable.Error()
	}
	blank := state.Pair{Cert: state.CertFile{File: file}, Key: state.KeyFile{File: file}, Staged: staged.ID}
	if err = cmp.Or(err, stagedErr); unusable != nil || err != nil {
		return []state.Credential{{Pair: blank, Config: &state.Kubeconfig{File: file}}}, err
	}
	var all []state.Credential
	_, noCurrent := config.Current()
	for _, context := range config.Contexts() {
		dir := filepath.Dir(path)
		credential := state.Credential{Pair: blank, Config: &state.Kubeconfig{File: file, KubeContext: kubeContext(context, dir)}}
		if credential.Config.Aside = len(all) > 0 || noCurrent != nil; credential.Config.Refers {
			// Another context may name anything. What cannot be read shows as missing.
			credential.Pair, _ = Pair(context.Cert().PathFrom(dir), context.Key().PathFrom(dir))
		} else {
			embedded(&credential.Pair, context.Cert().Content(dir), context.Key().Content(dir))
		}
		all = append(all, credential)
	}
	return all, nil
}

func embedded(pair *state.Pair, cert, key []byte) {
	var unusable error
	if pair.Cert.Certs, unusable = pki.ParseCerts(cert); unusable != nil {
		pair.Cert.Problem = unusable.Error()
	}
	if parsed, unusable := pki.ParseKey(key); unusable != nil {
		pair.Key.Problem = unusable.Error()
	} else {
		pair.Key.ID = pki.KeyIDOf(parsed.Public())
	}
}

// login observes the cluster's login in a kubeconfig, and gives the host the file's other contexts.
func login(host *kubeplan.Host, kind kubeplan.Kind, path string) (state.Credential, error) {
	contexts, err := Contexts(path)
	names := pki.NamesOf(host.Credentials[kubeplan.APIServerCert].Leaf())
	own := kubeplan.PickLogin(contexts, kind.Fits, host.Editions(kubeplan.ClusterCA), names)
	others := shared(rules.Filter(contexts, func(c state.Credential) bool { return c.Config.Context != own.Config.Context }))
	for i, other := range others {
		// What they share with it changes with it.
		if other.User == own.Config.User {
			others[i].Client = nil
		}
		if other.Cluster == own.Config.Cluster {
			others[i].CA, others[i].NamesCA = nil, false
		}
	}
	if len(others) > 0 {
		host.Kubeconfigs = append(host.Kubeconfigs, state.SharedKubeconfig{File: own.Config.File, Contexts: others})
	}
	return own, err
}

func shared(contexts []state.Credential) (all []state.SharedContext) {
	for _, context := range rules.Filter(contexts, func(c state.Credential) bool { return !c.Config.Lost() }) {
		if context.Config.Refers {
			context.Cert.Certs = nil
		}
		all = append(all, state.SharedContext{KubeContext: context.Config.KubeContext, Client: context.Cert.Certs})
	}
	return all
}

func kubeContext(context kubeconfig.Context, dir string) state.KubeContext {
	ca, cert, key := context.CA(), context.Cert(), context.Key()
	observed := state.KubeContext{
		Context: context.Name, Cluster: context.ClusterName, User: context.UserName,
		Server: context.Server(), TLSServerName: context.TLSServerName(), NamesCA: ca.Given(),
	}
	if server, err := url.Parse(observed.Server); err == nil {
		observed.ServerName, _ = pki.ParseNames(cmp.Or(observed.TLSServerName, server.Hostname()))
	}
	observed.CA, _ = pki.ParseCerts(ca.Content(dir))
	observed.Refers = cert.Path != "" && key.Path != ""
	observed.Embeds = !observed.Refers && (cert.Given() || key.Given())
	return observed
}

// addRootKubeconfig passes over one that is a link to a credential.
func addRootKubeconfig(host *kubeplan.Host, path string) error {
	contexts, err := Contexts(path)
	file, linksTo := contexts[0].Config.File, func(credential state.Credential) bool { return certstore.Same(path, credential.Path()) }
	if file.Exists && (file.Link == "" || !slices.ContainsFunc(slices.Collect(maps.Values(host.Credentials)), linksTo)) {
		host.Kubeconfigs = append(host.Kubeconfigs, state.SharedKubeconfig{File: file, Contexts: shared(contexts)})
	}
	return err
}
