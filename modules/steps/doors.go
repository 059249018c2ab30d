package steps

import (
	"errors"
	"os"

	"clustercerts/internal/ansible"
	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/finding"
	"clustercerts/internal/inventory"
	"clustercerts/internal/job"
	kubeapply "clustercerts/internal/kube/apply"
	kubelive "clustercerts/internal/kube/live"
	"clustercerts/internal/report/history"
	"clustercerts/internal/report/outcome"
	"clustercerts/internal/retired"
)

type kubeadmArgs struct {
	Kube           kubeapply.Survey `json:"kube_survey"`
	CertificateKey string           `json:"certificate_key"`
	Token          string           `json:"token"`
	Spent          []string         `json:"spent"`
	// InFile is the digest of the key in credentials/, which check mode has left as it was.
	InFile string `json:"in_file"`
}

// replaceJoinSecrets is for a control plane. Kubespray writes the same values from the inventory in its next run.
func replaceJoinSecrets(task *ansible.Task, args kubeadmArgs) (struct{}, error) {
	if len(args.Spent) == 0 {
		return struct{}{}, nil
	}
	joining := retired.Joining{CertificateKey: args.CertificateKey, Token: args.Token, Spent: args.Spent}
	if task.CheckMode && joining.IsSpent(args.CertificateKey) && job.Digest(args.CertificateKey) == args.InFile {
		joining.CertificateKey = retired.NewCertificateKey()
	}
	for _, name := range joining.SpentVariables() {
		task.Warn("change %s in the inventory before Kubespray's next run, which would let a copy of its present value in again", name)
		task.Outcome.StillWorks = append(task.Outcome.StillWorks, outcome.Remnant{Kind: outcome.Variable, Name: name})
	}
	path := kubelive.KubeadmConfig(args.Kube.Variables.Paths())
	reasons := finding.One(finding.Rotated, path, "its certificate key and token are being replaced")
	defer history.Because(reasons)()
	changed, err := joining.Replace(path, task.CheckMode)
	if task.Changed = changed && err == nil; task.Changed {
		task.Outcome.Add(outcome.Changed, path, reasons)
	}
	return struct{}{}, err
}

type backupsArgs struct {
	Etcd *ansible.Survey[inventory.Etcd, etcdplan.Report] `json:"etcd_survey"`
}

func removeLiveBackups(task *ansible.Task, args backupsArgs) (result struct{}, err error) {
	if args.Etcd == nil || args.Etcd.Report == nil {
		return result, nil
	}
	for _, path := range retired.LiveBackups(args.Etcd.Variables.CertDir) {
		if !task.CheckMode {
			err = errors.Join(err, os.Remove(path))
		}
		task.Changed = true
		task.Outcome.Add(outcome.Changed, path, finding.One(finding.RotationFiles, path, "it holds a key that is in use"))
	}
	return result, err
}
