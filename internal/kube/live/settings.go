package live

import (
	"encoding/base64"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"clustercerts/internal/files/certstore"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/state"
)

// decode reads YAML as Kubernetes' programs do: of two entries with one key, the later counts.
func decode(data []byte, into any) error {
	var document yaml.Node
	if err := yaml.Unmarshal(data, &document); err != nil {
		return err
	}
	dropRepeats(&document)
	return document.Decode(into)
}

func dropRepeats(node *yaml.Node) {
	seen := map[string]bool{}
	for i := len(node.Content) - 2; node.Kind == yaml.MappingNode && i >= 0; i -= 2 {
		key := node.Content[i].Value
		if seen[key] {
			node.Content = slices.Delete(node.Content, i, i+2)
		}
		seen[key] = true
	}
	for _, child := range node.Content {
		dropRepeats(child)
	}
}

// settings has the fields by which a file shows that it was cut short. That mostly leaves valid YAML.
type settings struct {
	Kind          string
	Clusters      []any
	StaticPodPath string                      `yaml:"staticPodPath"`
	Connection    struct{ Kubeconfig string } `yaml:"clientConnection"`
	Resources     []struct {
		Providers []map[string]struct{ Keys []struct{ Secret string } }
	}
}

func readSettings(file string) (found settings, problem string) {
	switch {
	case !certstore.Exists(file):
		return found, "it does not exist"
	case decode(read(file), &found) != nil:
		return found, "it is not valid YAML" // The error might quote a key.
	case found.Kind == "" && len(found.Clusters) == 0:
		return found, "it names no kind, as if it were cut short"
	case found.Kind == "EncryptionConfiguration" && !found.encrypts():
		return found, "it lacks a provider, or a key is damaged"
	default:
		return found, ""
	}
}

func (s settings) encrypts() bool {
	for _, resource := range s.Resources {
		if len(resource.Providers) == 0 {
			return false
		}
		for _, provider := range resource.Providers {
			for name, of := range provider {
				isBad := func(key struct{ Secret string }) bool {
					raw, err := base64.StdEncoding.DecodeString(key.Secret)
					return err != nil || len(raw) != 32 && (name == "secretbox" || len(raw) != 16 && len(raw) != 24)
				}
				if name != "identity" && name != "kms" && len(of.Keys) == 0 || slices.ContainsFunc(of.Keys, isBad) {
					return false
				}
			}
		}
	}
	return len(s.Resources) > 0
}

// lostSettings finds what the running kubelet has, and a new one would not get from its files.
func (c Component) lostSettings() (lost []kubeplan.Named) {
	process, _ := c.Find()
	note := func(file, problem string) {
		if info, err := os.Stat(file); err == nil && state.ChangedSince(info.ModTime(), process.Started) {
			lost = append(lost, kubeplan.Named{Component: c.Name, Option: "config", Path: file, Problem: problem})
		}
	}
	config, _ := readSettings(Flag(process.Args, "config"))
	for _, file := range dropIns(process.Args) {
		_ = decode(read(file), &config)
	}
	if config.StaticPodPath+Flag(process.Args, "pod-manifest-path") == "" && len(c.pods()) > 0 {
		note(Flag(process.Args, "config"), "it has lost staticPodPath")
	}
	if args := c.kubeletEnv(); Flag(args, "config") == "" || Flag(args, "kubeconfig") == "" {
		note(filepath.Join(c.Paths.ConfigDir, "kubelet.env"), "it has lost --config or --kubeconfig")
	}
	return lost
}

// kubeletEnv is the command line that Kubespray gives the kubelet, or else kubeadm.
func (c Component) kubeletEnv() []string {
	env := read(filepath.Join(c.Paths.ConfigDir, "kubelet.env"))
	if env == nil {
		env = read(filepath.Join(c.Paths.KubeletDir, "kubeadm-flags.env"))
	}
	return strings.Fields(strings.NewReplacer(`="`, " ", `"`, " ").Replace(string(env)))
}
