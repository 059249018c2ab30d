package live

import (
	"cmp"
	"crypto/tls"
	"encoding/base64"
	"maps"
	"path"
	"slices"

	"clustercerts/internal/files/certstore"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/pki"
)

const admissionFlag = "admission-control-config-file"

// webhooks are the kubeconfigs with which the API server calls others, and the files that those name.
func webhooks(pod Pod, args []string) (all []kubeplan.Named) {
	for _, purpose := range []string{"audit", "authentication-token", "authorization"} {
		flag := purpose + "-webhook-config-file"
		all = append(all, webhookFiles(pod, flag, Flag(args, flag))...)
	}
	for _, flag := range []string{"authorization-config", admissionFlag} {
		var document any
		if file, _ := pod.OnHost(Flag(args, flag)); path.IsAbs(file) && decode(read(file), &document) == nil {
			for _, name := range valuesOf(document, "kubeConfigFile") {
				all = append(all, webhookFiles(pod, flag, name)...)
			}
		}
	}
	return all
}

func valuesOf(node any, key string) (values []string) {
	children, _ := node.([]any)
	mapping, _ := node.(map[string]any)
	if value, found := mapping[key].(string); found {
		values = append(values, value)
	}
	for _, name := range slices.Sorted(maps.Keys(mapping)) {
		children = append(children, mapping[name])
	}
	for _, child := range children {
		values = append(values, valuesOf(child, key)...)
	}
	return values
}

// webhookConfig may lack what a kubeconfig.File needs: a user, or in the case of admission webhooks all but the users.
type webhookConfig struct {
	Current  string `yaml:"current-context"`
	Contexts []struct {
		Name    string
		Context struct{ Cluster, User string }
	}
	Clusters []struct {
		Name    string
		Cluster webhookEntry
	}
	Users []struct {
		Name string
		User webhookEntry
	}
}

type webhookEntry struct {
	Server   string
	CA       string `yaml:"certificate-authority"`
	CAData   string `yaml:"certificate-authority-data"`
	Cert     string `yaml:"client-certificate"`
	CertData string `yaml:"client-certificate-data"`
	Key      string `yaml:"client-key"`
	KeyData  string `yaml:"client-key-data"`
}

// inUse is the current context's cluster and user or, where no cluster is, every user.
func (w webhookConfig) inUse() (cluster webhookEntry, users []webhookEntry) {
	var current struct{ Cluster, User string }
	for _, entry := range w.Contexts {
		if entry.Name == w.Current {
			current = entry.Context
		}
	}
	for _, entry := range w.Clusters {
		if entry.Name == current.Cluster {
			cluster = entry.Cluster
		}
	}
	for _, entry := range w.Users {
		if entry.Name == current.User || cluster.Server == "" {
			users = append(users, entry.User)
		}
	}
	return cluster, users
}

// webhookFiles takes the container's name for a kubeconfig.
func webhookFiles(pod Pod, flag, name string) []kubeplan.Named {
	own := kubeplan.Named{Component: kubeplan.APIServer, Option: flag}
	if own.Path, _ = pod.OnHost(name); !path.IsAbs(own.Path) {
		return nil
	}
	var config webhookConfig
	damaged := decode(read(own.Path), &config)
	cluster, users := config.inUse()
	var all []kubeplan.Named
	addFile := func(option, file, key string) {
		onHost := func(file string) (string, bool) {
			if !path.IsAbs(file) {
				file = path.Join(path.Dir(name), file)
			}
			return pod.OnHost(file)
		}
		n := kubeplan.Named{Component: kubeplan.APIServer, Option: option}
		if n.Path, n.Pinned = onHost(file); key != "" {
			n.KeyPath, _ = onHost(key)
		}
		if file != "" && n.Path != "" && (option == kubeplan.WebhookCA || n.KeyPath != "") {
			all = append(all, n)
		}
	}
	addFile(kubeplan.WebhookCA, cluster.CA, "")
	own.Trusts, _ = pki.ParseCerts(unpacked(cluster.CAData))
	switch {
	case !certstore.Exists(own.Path):
		own.Problem = "it does not exist"
	case damaged != nil:
		own.Problem = "it is not valid YAML"
	case cluster.Server == "" && flag != admissionFlag:
		own.Problem = "its current context leads to no server"
	case cluster.CAData != "" && len(own.Trusts) == 0:
		own.Problem = "its certificate authority cannot be read"
	}
	for _, user := range users {
		addFile(kubeplan.WebhookLogin, user.Cert, user.Key)
		chain, _ := pki.ParseCerts(unpacked(user.CertData))
		own.Logins = append(own.Logins, chain[:min(1, len(chain))]...)
		if _, err := tls.X509KeyPair(unpacked(user.CertData), unpacked(user.KeyData)); err != nil && user.CertData != "" && user.Key == "" {
			own.Problem = cmp.Or(own.Problem, "its login is damaged")
		}
	}
	return append(all, own)
}

func unpacked(data string) []byte {
	raw, _ := base64.StdEncoding.DecodeString(data)
	return raw
}
