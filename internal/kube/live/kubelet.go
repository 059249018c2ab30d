package live

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"clustercerts/internal/files/certstore"
	"clustercerts/internal/inventory"
	kubeplan "clustercerts/internal/kube/plan"
)

// KubeletSettings are those of the kubelet's settings that concern its certificates.
type KubeletSettings struct {
	NodeName   string
	Kubeconfig string
	CertDir    string
	Rotates    bool
	// CertFile and KeyFile are its serving pair. They are empty when it asks the cluster for one.
	CertFile, KeyFile string
	ClientCAFile      string
	// Address is its TLS port, and Health its plain one for probes.
	Address, Health string
}

// ReadKubeletSettings combines the kubelet's flags, configuration file and drop-ins as it does.
func ReadKubeletSettings(paths inventory.KubePaths) KubeletSettings {
	return Component{Name: kubeplan.Kubelet, Paths: paths}.KubeletSettings()
}

// KubeletSettings is ReadKubeletSettings, for the component that is the kubelet.
func (c Component) KubeletSettings() KubeletSettings {
	args, paths := c.Args(), c.Paths
	var config struct {
		Address            string `yaml:"address"`
		Port               string `yaml:"port"`
		HealthAddress      string `yaml:"healthzBindAddress"`
		HealthPort         string `yaml:"healthzPort"`
		RotateCertificates bool   `yaml:"rotateCertificates"`
		ServerTLSBootstrap bool   `yaml:"serverTLSBootstrap"`
		TLSCertFile        string `yaml:"tlsCertFile"`
		TLSPrivateKeyFile  string `yaml:"tlsPrivateKeyFile"`
		Authentication     struct {
			X509 struct {
				ClientCAFile string `yaml:"clientCAFile"`
			}
		}
	}
	// A file that cannot be read leaves the defaults, as an absent one does.
	for _, file := range append([]string{cmp.Or(Flag(args, "config"), filepath.Join(paths.KubeletDir, "config.yaml"))}, dropIns(args)...) {
		_ = decode(read(file), &config)
	}

	hostname, _ := os.Hostname()
	settings := KubeletSettings{
		NodeName:     strings.ToLower(cmp.Or(Flag(args, "hostname-override"), hostname)),
		Kubeconfig:   c.Definition(),
		CertDir:      filepath.Clean(cmp.Or(Flag(args, "cert-dir"), filepath.Join(paths.KubeletDir, "pki"))),
		Rotates:      switchedOn(args, "rotate-certificates", config.RotateCertificates),
		CertFile:     cmp.Or(Flag(args, "tls-cert-file"), config.TLSCertFile),
		KeyFile:      cmp.Or(Flag(args, "tls-private-key-file"), config.TLSPrivateKeyFile),
		ClientCAFile: config.Authentication.X509.ClientCAFile,
		Address:      dialAddress(cmp.Or(Flag(args, "address"), config.Address), cmp.Or(Flag(args, "port"), config.Port, "10250")),
		Health: dialAddress(cmp.Or(Flag(args, "healthz-bind-address"), config.HealthAddress),
			cmp.Or(Flag(args, "healthz-port"), config.HealthPort, "10248")),
	}
	switch {
	case switchedOn(args, "rotate-server-certificates", config.ServerTLSBootstrap):
		settings.CertFile, settings.KeyFile = "", ""
	case settings.CertFile == "":
		settings.CertFile, settings.KeyFile = filepath.Join(settings.CertDir, "kubelet.crt"), filepath.Join(settings.CertDir, "kubelet.key")
	}
	return settings
}

// dropIns are the files of --config-dir, in the order in which the kubelet lays them over its configuration.
// A directory that cannot be read is listed itself, since the kubelet would not start.
func dropIns(args []string) (files []string) {
	if dir := Flag(args, "config-dir"); dir != "" {
		_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.IsDir() && filepath.Ext(path) == ".conf" {
				files = append(files, path)
			}
			return err
		})
	}
	return files
}

func switchedOn(args []string, name string, configured bool) bool {
	for _, arg := range args {
		if flag, value, _ := strings.Cut(arg, "="); flag == "--"+name {
			configured = value != "false"
		}
	}
	return configured
}

func read(path string) []byte {
	data, _, _ := certstore.Read(path)
	return data
}
