package apply

import (
	"context"
	"slices"
	"time"

	etcdlive "clustercerts/internal/etcd/live"
	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/inventory"
	"clustercerts/internal/observe"
	"clustercerts/internal/service"
	"clustercerts/internal/state"
)

// Survey gathers all that a plan or an audit needs to know of one host. It changes nothing.
func Survey(ctx context.Context, vars inventory.Etcd) (report etcdplan.Report, err error) {
	if vars.IsMember() || vars.IsControlPlane() {
		report.Addresses = observe.DefaultAddresses()
	}
	if vars.Managed() {
		err = surveyManaged(ctx, vars, &report)
	}
	report.Clock = time.Now()
	return report, err
}

func surveyManaged(ctx context.Context, vars inventory.Etcd, report *etcdplan.Report) (err error) {
	var used usage
	// Whatever the inventory calls this host, no file that a process has open may be taken for a stray copy.
	running := etcdlive.Running()
	for _, instance := range running {
		used.files = append(used.files, instance.Settings.Files()...)
	}
	if vars.IsMember() {
		if err := surveyMember(ctx, vars, running, report, &used); err != nil {
			return err
		}
		report.FormerCAs = observe.Former(vars.CertDir, etcdplan.CAFile)
		report.FormerLeaves = observe.Former(vars.CertDir, etcdplan.MemberCert.CertName(string(vars.Name)))
	} else {
		report.HasEtcd = len(Within(vars.CertDir, used.files)) > 0
	}
	if vars.IsControlPlane() {
		surveyAPIServer(vars, report, &used)
		report.Kube = kubeTrust(inventory.NewKubePaths(vars.KubeConfigDir, vars.KubeCertDir).CertDir)
	} else {
		report.Referenced = ReferencedByKubernetes(vars.CertDir, vars.KubeConfigDir, vars.ManifestDir)
	}
	report.Place, report.Referenced = place(vars.CertDir), append(report.Referenced, Within(vars.CertDir, used.files)...)
	places := etcdplan.Places(vars, report.Referenced)
	places.InUse, report.Unmanaged = used.sort(vars.CertDir, places.Host)
	report.Dir, err = Observe(places)
	report.RunningPlugins, report.StalePlugins = plugins(etcdplan.Host{Vars: vars, Report: report})
	return err
}

// plugins goes by the directory's time, since a hard link brings an older one along.
func plugins(host etcdplan.Host) (running, stale []string) {
	for _, plugin := range host.Plugins() {
		if !plugin.UsesEtcd {
			continue
		}
		changed := observe.Directory(plugin.CertDir).Modified
		for _, processes := range service.ByProgram(plugin.Programs...) {
			for _, process := range processes {
				if running = append(running, plugin.Name); state.ChangedSince(changed, process.Started) {
					stale = append(stale, plugin.Name)
				}
			}
		}
	}
	return slices.Compact(running), slices.Compact(stale)
}
