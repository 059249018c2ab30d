package etcddir

import (
	"cmp"
	"context"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"clustercerts/internal/certstore"
	"clustercerts/internal/etcd"
	"clustercerts/internal/inventory"
	"clustercerts/internal/observe"
	"clustercerts/internal/policy"
	"clustercerts/internal/service"
)

// Survey gathers all that a plan or an audit needs to know of one host. It changes nothing.
func Survey(ctx context.Context, vars inventory.Etcd) (policy.EtcdReport, error) {
	var report policy.EtcdReport
	var err error
	if vars.IsMember() || vars.IsControlPlane() {
		report.Addresses = observe.DefaultAddresses()
	}
	if vars.Managed() && vars.IsMember() {
		err = surveyMember(ctx, vars, &report)
	}
	if vars.Managed() && vars.IsControlPlane() {
		surveyAPIServer(vars, &report)
	}
	if err == nil && vars.Managed() {
		report.StalePlugins = stalePlugins(vars)
		report.Dir, err = Observe(policy.EtcdPlaces(vars, report.Referenced))
	}
	report.Clock = time.Now()
	return report, err
}

func surveyMember(ctx context.Context, vars inventory.Etcd, report *policy.EtcdReport) error {
	var configs []etcd.Config
	for _, name := range inventory.EtcdServices {
		settings, err := etcd.ReadEnvFile(vars.EnvFile(name))
		if err != nil {
			return err
		}
		if settings == nil {
			continue
		}
		config, err := etcd.NewConfig(name, settings)
		if err != nil {
			return err
		}
		configs, report.Referenced = append(configs, config.StartedFrom(vars.EnvFile(name))), append(report.Referenced, Within(vars.CertDir, config.Files())...)
	}
	report.Processes = make([]policy.EtcdProcess, len(configs))
	errs := make([]error, len(configs))
	var all sync.WaitGroup
	for i, config := range configs {
		all.Go(func() { report.Processes[i], errs[i] = config.Observe(ctx) })
	}
	all.Wait()
	report.HasEtcd = etcd.HasData(vars.DataDir) || etcd.HasData(vars.EventsDataDir) || len(configs) == 0 && listensUnconfigured(vars, report) ||
		slices.ContainsFunc(report.Processes, func(p policy.EtcdProcess) bool { return p.Running || p.HasData })
	return cmp.Or(errs...)
}

// listensUnconfigured finds an etcd that was not set up by Kubespray, on its usual port.
func listensUnconfigured(vars inventory.Etcd, report *policy.EtcdReport) bool {
	addresses, _, _ := vars.MemberNames(report.Addresses)
	return slices.ContainsFunc(addresses, func(a string) bool { return etcd.OnUsualPorts(a) != nil })
}

// Within returns the names of those paths that are in dir.
func Within(dir string, paths []string) []string {
	var names []string
	for _, path := range paths {
		if filepath.Dir(path) == filepath.Clean(dir) {
			names = append(names, filepath.Base(path))
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

var pemPath = regexp.MustCompile(`/[^\s"'=]+\.pem`)

func namedIn(text, certDir string) []string { return Within(certDir, pemPath.FindAllString(text, -1)) }

// ReferencedByKubernetes returns the files of certDir that the API server's manifest names, or will once kubeadm writes it again.
func ReferencedByKubernetes(certDir, configDir, manifestDir string) []string {
	manifest, _, _ := certstore.Read(filepath.Join(manifestDir, "kube-apiserver.yaml"))
	if len(manifest) == 0 {
		return nil
	}
	kubeadm, _, _ := certstore.Read(filepath.Join(configDir, "kubeadm-config.yaml"))
	return namedIn(string(manifest)+"\n"+string(kubeadm), certDir)
}

func surveyAPIServer(vars inventory.Etcd, report *policy.EtcdReport) {
	named := ReferencedByKubernetes(vars.CertDir, vars.KubeConfigDir, vars.ManifestDir)
	report.HasAPIServer, report.Referenced = len(named) > 0, append(report.Referenced, named...)
	for _, process := range service.Named("kube-apiserver") {
		if files := namedIn(strings.Join(process.Args, " "), vars.CertDir); len(files) > 0 {
			report.HasAPIServer, report.Referenced = true, append(report.Referenced, files...)
			if report.APIServerStarted.IsZero() || process.Started.Before(report.APIServerStarted) {
				report.APIServerStarted = process.Started
			}
		}
	}
}

// stalePlugins goes by the directory's time, since a hard link brings an older one along.
func stalePlugins(vars inventory.Etcd) []string {
	var stale []string
	for _, plugin := range vars.Plugins() {
		if !plugin.UsesEtcd {
			continue
		}
		changed := observe.Directory(plugin.CertDir).Modified
		for _, program := range plugin.Programs {
			if slices.ContainsFunc(service.Named(program), func(p service.Process) bool { return policy.ChangedSince(changed, p.Started) }) {
				stale = append(stale, plugin.Name)
			}
		}
	}
	return slices.Compact(stale)
}
