package steps

import (
	"context"
	"slices"
	"time"

	"clustercerts/internal/ansible"
	etcdapply "clustercerts/internal/etcd/apply"
	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/inventory"
	"clustercerts/internal/job"
	kubeapply "clustercerts/internal/kube/apply"
	"clustercerts/internal/kube/atrest"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/observe"
	"clustercerts/internal/timer"
)

type etcdArgs struct {
	Inventory inventory.Etcd `json:"inventory"`
	// Client has only that declared client's files observed.
	Client *inventory.EtcdClient `json:"client"`
}

type etcdSeen struct {
	Report     *ansible.Packed[etcdplan.Report] `json:"report,omitempty"`
	HoldsCAKey bool                             `json:"holds_ca_key"`
	KubeReport *ansible.Packed[kubeplan.Host]   `json:"kube_report,omitempty"`
}

func surveyEtcd(task *ansible.Task, args etcdArgs) (etcdSeen, error) {
	if args.Client != nil {
		timer.RemindOf(task, *args.Client)
		report, err := etcdapply.SurveyClient(*args.Client, args.Inventory)
		return etcdSeen{Report: ansible.Pack(report)}, err
	}
	timer.Remind(task, args.Inventory.Name, timer.EtcdPolicy(args.Inventory))
	report, err := etcdapply.Survey(context.Background(), args.Inventory)
	if err != nil {
		return etcdSeen{}, err
	}
	return etcdSeen{Report: ansible.Pack(report), HoldsCAKey: slices.ContainsFunc(report.Dir.CA.Cert.Certs, report.Dir.HoldsKey)}, nil
}

type kubeArgs struct {
	Inventory inventory.Kube `json:"inventory"`
	// Use also sees who relies on the CAs, and Objects reads that from this control plane's API server too.
	Use     bool `json:"use" default:"false"`
	Objects bool `json:"objects" default:"false"`
	// Goal decides how closely encryption at rest is looked at.
	Goal string `json:"goal"`
	// SetsTimer is for timer.yml, which need not be told that the timer is behind.
	SetsTimer bool `json:"sets_timer" default:"false"`
}

type kubeSeen struct {
	Report  *ansible.Packed[kubeplan.Host] `json:"report,omitempty"`
	Serials []string                       `json:"serials,omitempty"`
}

// surveyKube needs no working API.
func surveyKube(task *ansible.Task, args kubeArgs) (kubeSeen, error) {
	if !args.SetsTimer {
		timer.Remind(task, args.Inventory.Name, timer.KubePolicy(args.Inventory))
	}
	host, err := observe.Kube(args.Inventory.Paths())
	if err != nil {
		return kubeSeen{}, err
	}
	if args.Inventory.Prune && args.Inventory.IsControlPlane() {
		host.FullNames = observe.FullNames(host.Hostname)
	}
	if args.Inventory.IsControlPlane() {
		depth := map[string]atrest.Depth{job.Encrypt: atrest.Everything, "seed": atrest.Unused}[args.Goal]
		host.Encryption, err = atrest.Look(context.Background(), args.Inventory.Paths(), host, depth, args.Inventory.EncryptionResources...)
		if err != nil {
			return kubeSeen{}, err
		}
		host.Now = time.Now()
	}
	if args.Use {
		host.Use = observe.KubeUse(context.Background(), args.Inventory.Paths(), host, args.Objects)
		host.Now = time.Now() // Reading a large cluster's objects must not look like a clock that is behind.
	}
	return kubeSeen{Report: ansible.Pack(host), Serials: host.Serials()}, nil
}

type bothArgs struct {
	etcdArgs
	// Unchecked here, so that a bad value fails only its own half.
	KubeInventory ansible.Variables `json:"kube_inventory"`
}

// surveyBoth passes over a failure of Kubernetes' half, since renew.yml then looks at that again.
func surveyBoth(task *ansible.Task, args bothArgs) (etcdSeen, error) {
	var kube kubeArgs
	result, err := surveyEtcd(task, args.etcdArgs)
	if err == nil && ansible.Decode(args.KubeInventory, &kube.Inventory) == nil {
		seen, _ := surveyKube(task, kube)
		result.KubeReport = seen.Report
	}
	return result, err
}

type kubeconfigsArgs struct {
	Kubeconfigs []inventory.Kubeconfig `json:"kubeconfigs" validate:"dive"`
	// AdminCopy is Kubespray's copy of admin.conf. It need not exist.
	AdminCopy string `json:"admin_copy" validate:"omitempty,abspath"`
}

// surveyKubeconfigs runs on the controller.
func surveyKubeconfigs(_ *ansible.Task, args kubeconfigsArgs) (map[string]any, error) {
	files, err := kubeapply.SurveyController(args.Kubeconfigs, args.AdminCopy)
	if err != nil {
		return nil, err
	}
	return map[string]any{"survey": ansible.Pack(files)}, nil
}
