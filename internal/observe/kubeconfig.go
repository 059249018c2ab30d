package observe

import (
	"cmp"
	"net/url"
	"path/filepath"
	"slices"

	"clustercerts/internal/certstore"
	"clustercerts/internal/kubeconfig"
	"clustercerts/internal/pki"
	"clustercerts/internal/state"
)

// Kubeconfig observes the credential of a kubeconfig's current context.
func Kubeconfig(path string) (state.Credential, error) {
	file, data, err := File(path)
	if err != nil {
		return state.Credential{}, err
	}
	staged, err := Key(certstore.Staged(path))
	context, unusable := kubeconfig.ParseCurrent(data)
	if unusable != nil && file.Exists {
		file.Problem = unusable.Error()
	}
	credential := state.Credential{
		Config: &state.Kubeconfig{File: file},
		Pair:   state.Pair{Cert: state.CertFile{File: file}, Key: state.KeyFile{File: file}, Staged: staged.ID},
	}
	if unusable != nil || err != nil {
		return credential, err
	}
	dir := filepath.Dir(path)
	credential.Config.KubeContext = kubeContext(context, dir)
	if credential.Config.Refers {
		credential.Pair, err = Pair(context.Cert().PathFrom(dir), context.Key().PathFrom(dir))
		return credential, err
	}
	if credential.Cert.Certs, unusable = pki.ParseCerts(context.Cert().Content(dir)); unusable != nil {
		credential.Cert.Problem = unusable.Error()
	}
	if key, unusable := pki.ParseKey(context.Key().Content(dir)); unusable != nil {
		credential.Key.Problem = unusable.Error()
	} else {
		credential.Key.ID = pki.KeyIDOf(key.Public())
	}
	return credential, nil
}

func kubeContext(context kubeconfig.Context, dir string) state.KubeContext {
	ca, cert, key := context.CA(), context.Cert(), context.Key()
	observed := state.KubeContext{
		Server: context.Server(), TLSServerName: context.TLSServerName(), User: context.UserName, NamesCA: ca.Given(),
	}
	if server, err := url.Parse(observed.Server); err == nil {
		observed.ServerName, _ = pki.ParseNames(cmp.Or(observed.TLSServerName, server.Hostname()))
	}
	observed.CA, _ = pki.ParseCerts(ca.Content(dir))
	observed.Refers = cert.Path != "" && key.Path != ""
	observed.Embeds = !observed.Refers && (cert.Given() || key.Given())
	return observed
}

func rootKubeconfig(path string, credentials []state.Credential) (*state.RootKubeconfig, error) {
	file, data, err := File(path)
	linksTo := func(credential state.Credential) bool { return sameFile(path, credential.Path()) }
	if !file.Exists || file.Link != "" && slices.ContainsFunc(credentials, linksTo) {
		return nil, err
	}
	root := &state.RootKubeconfig{File: file}
	config, unusable := kubeconfig.Parse(data)
	if unusable != nil {
		root.Problem = unusable.Error()
		return root, nil //nolint:nilerr // An unusable file is an observation.
	}
	for _, context := range config.Contexts() {
		client, _ := pki.ParseCerts(context.Cert().Data)
		root.Contexts = append(root.Contexts, state.RootContext{KubeContext: kubeContext(context, filepath.Dir(path)), Client: client})
	}
	return root, nil
}
