package live

import (
	"os"
	"path/filepath"
	"strings"

	"clustercerts/internal/encryption"
	"clustercerts/internal/files/certstore"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/lenient"
	"clustercerts/internal/state"
)

var decode = lenient.Decode

// settings has the fields by which a file shows that it was cut short. That mostly leaves valid YAML.
type settings struct {
	Kind          string
	Clusters      []any
	StaticPodPath string                      `yaml:"staticPodPath"`
	Connection    struct{ Kubeconfig string } `yaml:"clientConnection"`
}

func readSettings(file string) (found settings, problem string) {
	switch {
	case !certstore.Exists(file):
		return found, "it does not exist"
	case decode(read(file), &found) != nil:
		return found, "it is not valid YAML" // The error might quote a key.
	case found.Kind == "" && len(found.Clusters) == 0:
		return found, "it names no kind, as if it were cut short"
	case found.Kind == "EncryptionConfiguration" && !encrypts(file):
		return found, "it lacks a provider, or a key is damaged"
	default:
		return found, ""
	}
}

func encrypts(file string) bool {
	_, _, err := encryption.Parse(read(file))
	return err == nil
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
