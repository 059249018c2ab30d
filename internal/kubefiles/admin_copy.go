package kubefiles

import (
	"bytes"

	"clustercerts/internal/certstore"
	"clustercerts/internal/inventory"
	"clustercerts/internal/kubeconfig"
	"clustercerts/internal/kubepki"
	"clustercerts/internal/observe"
	"clustercerts/internal/pki"
)

// FreshAdminCopy returns a kubeconfig with its copies of this host's admin.conf up to date, or nil if it has none that is stale.
func FreshAdminCopy(paths inventory.KubePaths, copied []byte) ([]byte, error) {
	seen, err := observe.KubeFiles(paths)
	admin := seen.Credentials[kubepki.AdminConf]
	file, unusable := kubeconfig.Parse(copied)
	if err != nil || unusable != nil || !admin.HasKey() {
		return nil, err
	}
	data, _, err := certstore.Read(admin.Path())
	if err != nil {
		return nil, err
	}
	original, err := kubeconfig.ParseCurrent(data)
	if err != nil {
		return nil, err
	}
	embed := func(source kubeconfig.Source) kubeconfig.Source {
		return kubeconfig.Source{Data: source.Content(paths.ConfigDir)}
	}
	ca, cert, stale := embed(original.CA()), embed(original.Cert()), false
	for _, context := range file.Contexts() {
		trusted, _ := pki.ParseCerts(context.CA().Data)
		login, _ := pki.ParseCerts(context.Cert().Data)
		current := bytes.Equal(context.CA().Data, ca.Data) && bytes.Equal(context.Cert().Data, cert.Data)
		if !current && seen.IsAdminCopy(trusted, login) {
			stale = true
			context.SetCA(ca)
			context.SetClient(cert, embed(original.Key()))
		}
	}
	if !stale {
		return nil, nil
	}
	return file.Bytes()
}
