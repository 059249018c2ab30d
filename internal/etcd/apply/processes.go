package apply

import (
	"cmp"
	"context"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	etcdlive "clustercerts/internal/etcd/live"
	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/files/certstore"
	"clustercerts/internal/inventory"
	"clustercerts/internal/service"
	"clustercerts/internal/state"
)

// usage is what the host's processes are told to load.
type usage struct {
	pairs []etcdplan.PairInUse
	// files are all the paths, of pairs or not.
	files []string
}

// member is one etcd service of this host.
type member struct {
	etcdlive.Config
	undeclared bool
}

// findMembers goes by the env files, and then by the processes that those do not account for.
// Strays use our files and are neither member, such as a gRPC proxy or a third cluster.
func findMembers(
	vars inventory.Etcd, addresses inventory.DefaultAddresses, running []etcdlive.Instance,
) (members []member, strays []int, err error) {
	for _, name := range inventory.EtcdServices {
		target := etcdlive.Target{Service: name, EnvFile: vars.EnvFile(name)}
		load := target.Load
		if vars.BeforeKubespray {
			load = target.LoadAsRunning
		}
		config, installed, err := load()
		if installed && err == nil {
			members = append(members, member{Config: config})
		} else if err != nil && !slices.ContainsFunc(running, func(i etcdlive.Instance) bool { return usesOurFiles(vars, i) }) {
			return nil, nil, err
		}
	}
	names, _, _ := vars.MemberNames(addresses)
	onOurPorts := sync.OnceValue(func() []int { return etcdlive.OnUsualPorts(names) })
	for _, instance := range running {
		if slices.ContainsFunc(members, func(m member) bool { return m.PID == instance.PID }) || instance.HasEnded() ||
			!usesOurFiles(vars, instance) && !slices.Contains(onOurPorts(), instance.PID) {
			continue
		}
		name := serviceOf(vars, instance)
		config, unusable := etcdlive.NewConfig(name, instance.Settings)
		if unusable != nil || slices.ContainsFunc(members, func(m member) bool { return m.Service == name && m.PID != 0 }) {
			strays = append(strays, instance.PID)
			continue
		}
		config.PID = instance.PID
		members = append(slices.DeleteFunc(members, func(m member) bool { return m.Service == name }), member{Config: config, undeclared: true})
	}
	return members, strays, nil
}

func serviceOf(vars inventory.Etcd, instance etcdlive.Instance) string {
	dataDir := instance.Settings["ETCD_DATA_DIR"]
	if strings.HasSuffix(instance.Settings["ETCD_NAME"], "-events") || dataDir != "" && dataDir == vars.EventsDataDir {
		return "etcd-events"
	}
	return "etcd"
}

func usesOurFiles(vars inventory.Etcd, instance etcdlive.Instance) bool {
	return len(Within(vars.CertDir, instance.Settings.Files())) > 0 || vars.DataDir != "" && instance.Settings["ETCD_DATA_DIR"] == vars.DataDir
}

func surveyMember(ctx context.Context, vars inventory.Etcd, running []etcdlive.Instance, report *etcdplan.Report, used *usage) error {
	members, strays, err := findMembers(vars, report.Addresses, running)
	report.Strays, report.Processes = strays, make([]state.EtcdProcess, len(members))
	errs := make([]error, len(members))
	var all sync.WaitGroup
	for i, found := range members {
		used.pairs, used.files = append(used.pairs, found.Pairs()...), append(used.files, found.Files()...)
		report.Dialled = report.Dialled.With(found.ListensOn())
		all.Go(func() {
			process := &report.Processes[i]
			if vars.BeforeKubespray {
				*process, errs[i] = found.Observe(ctx)
			} else {
				*process, errs[i] = found.ObserveSettled(ctx, service.Unit{Name: found.Service, Command: vars.RestartCommand})
			}
			process.Undeclared = found.undeclared
			process.HasUsers = found.Service == "etcd" && process.Cluster.Own().Leader != 0 && found.HasUsers(ctx)
			for _, port := range []*state.Port{&process.Client, &process.Peer} {
				for _, path := range []*string{&port.CA.Path, &port.Pair.Cert.Path, &port.Pair.Key.Path} {
					*path = resolve(vars.CertDir, *path)
				}
			}
		})
	}
	all.Wait()
	report.HasEtcd = len(strays) > 0 || etcdlive.HasData(vars.DataDir) || etcdlive.HasData(vars.EventsDataDir) ||
		slices.ContainsFunc(report.Processes, func(p state.EtcdProcess) bool { return p.Running || p.HasData })
	return cmp.Or(err, cmp.Or(errs...))
}

var (
	pemPath  = regexp.MustCompile(`/[^\s"'=]+\.pem`)
	etcdFlag = regexp.MustCompile(`(?m)^[^#\n]*--etcd-(cafile|certfile|keyfile|servers|servers-overrides)=([^\s"']+)`)
)

func namedIn(text, certDir string) []string { return Within(certDir, pemPath.FindAllString(text, -1)) }

// ReferencedByKubernetes returns the files of certDir that the API server's manifest names, or will once kubeadm writes it again.
func ReferencedByKubernetes(certDir, configDir, manifestDir string) []string {
	manifest := readManifest(manifestDir)
	if manifest == "" {
		return nil
	}
	kubeadm, _, _ := certstore.Read(filepath.Join(configDir, "kubeadm-config.yaml"))
	return namedIn(manifest+"\n"+string(kubeadm), certDir)
}

func readManifest(dir string) string {
	manifest, _, _ := certstore.Read(filepath.Join(dir, "kube-apiserver.yaml"))
	return string(manifest)
}

func surveyAPIServer(vars inventory.Etcd, report *etcdplan.Report, used *usage) {
	named := ReferencedByKubernetes(vars.CertDir, vars.KubeConfigDir, vars.ManifestDir)
	report.HasAPIServer, report.Referenced = len(named) > 0, append(report.Referenced, named...)
	files := map[string]string{}
	for _, match := range etcdFlag.FindAllStringSubmatch(readManifest(vars.ManifestDir), -1) {
		files[match[1]] = match[2]
	}
	servers := strings.FieldsFunc(files["servers"]+","+files["servers-overrides"], func(r rune) bool { return r == ',' || r == ';' })
	report.Dialled = report.Dialled.With(state.URLHosts(servers))
	if files["certfile"] != "" {
		used.pairs = append(used.pairs, etcdplan.PairInUse{
			Role: etcdplan.NodeCert, Cert: files["certfile"], Key: files["keyfile"], CA: files["cafile"],
		})
	}
	for _, process := range service.Named("kube-apiserver") {
		if files := namedIn(strings.Join(process.Args, " "), vars.CertDir); len(files) > 0 {
			report.HasAPIServer, report.Referenced = true, append(report.Referenced, files...)
			if report.APIServerStarted.IsZero() || process.Started.Before(report.APIServerStarted) {
				report.APIServerStarted = process.Started
			}
		}
	}
}

// sort divides the pairs into those that the directory can keep under their own names, and the paths that it cannot.
func (u usage) sort(dir, host string) (inUse []etcdplan.Kind, unmanaged []string) {
	taken := []string{etcdplan.CAFile, etcdplan.CAKeyFile}
	var seen []etcdplan.PairInUse
	for _, kind := range etcdplan.Kinds {
		taken = append(taken, kind.CertName(host), kind.KeyName(host))
		seen = append(seen, etcdplan.PairInUse{Cert: filepath.Join(dir, kind.CertName(host)), Key: filepath.Join(dir, kind.KeyName(host))})
	}
	for _, pair := range u.pairs {
		paths := etcdplan.PairInUse{Cert: resolve(dir, pair.Cert), Key: resolve(dir, pair.Key)}
		cert, key := filepath.Base(paths.Cert), filepath.Base(paths.Key)
		isHere := len(Within(dir, []string{paths.Cert, paths.Key})) == 2
		trustsOurs := pair.CA == "" || resolve(dir, pair.CA) == filepath.Join(dir, etcdplan.CAFile)
		if !trustsOurs {
			unmanaged = append(unmanaged, pair.CA)
		}
		switch match := leafFile.FindStringSubmatch(cert); {
		case slices.Contains(seen, paths):
		case isHere && pair.Role == etcdplan.NodeCert && match != nil && match[1] == string(etcdplan.NodeCert): // An alias.
		case isHere && trustsOurs && !slices.Contains(taken, cert) && !slices.Contains(taken, key):
			inUse, taken, seen = append(inUse, pair.Role.At(cert, key)), append(taken, cert, key), append(seen, paths)
		case pair.Role != etcdplan.AdminCert: // Only people run etcdctl.
			unmanaged = append(unmanaged, paths.Cert)
		}
	}
	slices.Sort(unmanaged)
	return inUse, slices.Compact(unmanaged)
}
