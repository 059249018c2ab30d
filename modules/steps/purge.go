package steps

import (
	"context"
	"fmt"
	"path/filepath"

	"clustercerts/internal/ansible"
	"clustercerts/internal/audit"
	"clustercerts/internal/files/certstore"
	"clustercerts/internal/finding"
	"clustercerts/internal/inventory"
	kubelive "clustercerts/internal/kube/live"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/purge"
	"clustercerts/internal/report/outcome"
	"clustercerts/internal/timer"
)

type openJobArgs struct {
	Inventory audit.Variables `json:"inventory"`
}

func surveyOpenJob(_ *ansible.Task, args openJobArgs) (map[string]string, error) {
	settings, err := args.Inventory.Settings()
	if err != nil {
		return nil, err
	}
	playbook, err := purge.On(settings).OpenJob()
	return map[string]string{"report": playbook}, err
}

type purgeArgs struct {
	Inventory audit.Variables `json:"inventory"`
	// Surveys are those of all members and control planes.
	Surveys []ansible.Packed[ansible.Envelope] `json:"surveys"`
	Clients []inventory.EtcdClient             `json:"etcd_certs_clients" validate:"dive"`
	All     bool                               `json:"certs_purge_all"`
}

type purged struct {
	Lines []string `json:"lines,omitempty"`
}

func purgeHost(task *ansible.Task, args purgeArgs) (done purged, err error) {
	settings, err := args.Inventory.Settings()
	if err == nil {
		err = checkNoJob(args.Surveys)
	}
	if err != nil {
		return done, err
	}
	host := purge.On(settings).Widened(settings, args.Clients)
	host.All = args.All
	// The timer goes first, since a run of it would leave new backups.
	paths, err := timer.On(host.BinDir).Remove(task.CheckMode)
	for _, path := range paths {
		done.deleted(task, purge.Item{Path: path})
		task.Warn("without the timer nothing renews certificates by itself; set auto_renew_certificates: true and run Kubespray")
	}
	if err != nil {
		return done, err
	}
	items, err := host.Items()
	if err != nil {
		return done, err
	}
	for _, item := range items {
		if item.Stays != "" {
			done.Lines = append(done.Lines, "keeps "+item.String())
			continue
		}
		if !task.CheckMode {
			if err := item.Delete(); err != nil {
				return done, fmt.Errorf("%w\nhint: run with --become, and see that the disk is writable", err)
			}
		}
		done.deleted(task, item)
	}
	if settings.Kube.IsControlPlane() {
		err = done.releaseKubespraysTimer(task, host.KubeDir)
	}
	return done, err
}

func (p *purged) deleted(task *ansible.Task, item purge.Item) {
	verb := "deleted "
	if task.CheckMode {
		verb = "would delete "
	}
	task.Changed, p.Lines = true, append(p.Lines, verb+item.String())
	reason := []finding.Finding{{Code: finding.Purged}}
	for _, name := range item.Names {
		task.Outcome.Add(outcome.Changed, filepath.Join(item.Path, name), reason)
	}
	if item.Names == nil {
		task.Outcome.Add(outcome.Changed, item.Path, reason)
	}
}

func (p *purged) releaseKubespraysTimer(task *ansible.Task, certDir string) error {
	if !certstore.Exists(kubelive.TimerDropIn) {
		return nil
	}
	if certstore.Exists(filepath.Join(certDir, kubeplan.CrossFile)) {
		p.Lines = append(p.Lines, "keeps "+kubelive.TimerDropIn+": Kubespray's renewal would drop "+kubeplan.CrossFile+" from the chain")
		return nil
	}
	if p.deleted(task, purge.Item{Path: kubelive.TimerDropIn}); task.CheckMode {
		return nil
	}
	return kubelive.ReleaseKubesprayTimer(context.Background())
}

// checkNoJob needs every answer: a silent host may have the only record of a rotation, or be the reason to keep a backup.
func checkNoJob(surveys []ansible.Packed[ansible.Envelope]) error {
	for _, survey := range surveys {
		host, playbook := survey.Value.Inventory["inventory_hostname"], survey.Value.ReportText()
		switch {
		case survey.Value.Report == nil:
			return finding.Refuse(finding.HostAbsent, "mend that, or take the host out of the inventory",
				"refusing to purge: cannot tell whether a rotation is under way on %v: %s", host, survey.Value.Problem)
		case len(playbook) > 0:
			return finding.Refuse(finding.RotationOpen, fmt.Sprintf("finish it with %s, whichever began it", playbook),
				"refusing to purge: a rotation is under way on %v", host)
		}
	}
	return nil
}
