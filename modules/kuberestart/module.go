// Package kuberestart is the kube_restart module.
package kuberestart

import (
	"fmt"
	"time"

	"clustercerts/internal/ansible"
	"clustercerts/internal/finding"
	"clustercerts/internal/inventory"
	kubelive "clustercerts/internal/kube/live"
	kuberoll "clustercerts/internal/kube/roll"
)

// Module restarts one Kubernetes component if it has not loaded its files.
var Module = ansible.Define(ansible.Doc{
	Name:    "kube_restart",
	Summary: "Restart a control-plane component or the kubelet if it uses an old credential",
	Description: []string{
		"Restarts the component only if its process started before one of the files changed, or if it serves another " +
			"certificate than the one on disk.",
		"A static pod's process is ended and the kubelet starts it again, so any container runtime works and no manifest is touched.",
		"An API server is restarted only while another is ready, or when it is proved to be out of service.",
		"A lock in etcd keeps two API servers from restarting at once, across runs. Still run the task on one control plane " +
			"at a time, so that a failure stops the rest.",
		"For etcd, files and recover do not apply. It is judged and gated as by etcd_restart_if_drift.",
		"A component that is not running is reported, and is not a failure.",
	},
	Examples: `- name: Make the API server load etcd's CA
  clustercerts.kubespray.kube_restart:
    component: kube-apiserver
    files: [/etc/ssl/etcd/ssl/ca.pem]
    peers: [192.0.2.2, 192.0.2.3]
`,
}, run)

// Args are the options.
type Args struct {
	Component    string             `json:"component" validate:"required,oneof=kube-apiserver kube-controller-manager kube-scheduler kubelet etcd kube-vip" doc:"What to restart. etcd is the one that kubeadm runs."`
	Files        []string           `json:"files" validate:"dive,abspath" doc:"Files that it reads only when it starts."`
	WillChange   bool               `json:"files_will_change" default:"false" doc:"In check mode, take it that an earlier task would have changed the files."`
	Replaces     int                `json:"replaces" validate:"min=0" doc:"Also restart it if this is still its process ID."`
	Expected     bool               `json:"expected" default:"false" doc:"Count a restart in the run's result even if the component has ended by itself, as one does that loses its lease."`
	Peers        []string           `json:"peers" doc:"The other control planes, each as a name or address, with a port if it differs."`
	Port         int                `json:"port" default:"6443" validate:"min=1,max=65535" doc:"The port of the other API servers."`
	ConfigDir    string             `json:"kube_config_dir" default:"/etc/kubernetes" validate:"abspath" doc:"Kubernetes' directory."`
	CertDir      string             `json:"kube_cert_dir" validate:"omitempty,abspath" doc:"Its certificate directory. By default, ssl in kube_config_dir."`
	ManifestDir  string             `json:"kube_manifest_dir" validate:"omitempty,abspath" doc:"The static pods' directory. By default, manifests in kube_config_dir."`
	AllowOutage  bool               `json:"allow_outage" default:"false" doc:"Restart the API server although no other is ready, or etcd although that costs quorum."`
	Recover      bool               `json:"recover" default:"false" doc:"Also bring back a component that has crashed or is not ready. An API server that still serves is gated as ever."`
	BackupPrefix string             `json:"backup_prefix" default:"/var/backups" validate:"abspath" doc:"Where the snapshot goes that is taken before etcd restarts."`
	Etcdctl      string             `json:"etcdctl" default:"/usr/local/bin/etcdctl" doc:"The program that takes that snapshot. Failing that, the PATH is searched."`
	Crictl       string             `json:"crictl" default:"/usr/local/bin/crictl" validate:"abspath" doc:"The program that removes the ended container, so that the kubelet starts the next with no pause."`
	NewPod       bool               `json:"new_pod" default:"false" doc:"Remove the static pod too, whose successor gets the host's resolv.conf anew. That needs crictl."`
	Timeout      inventory.Duration `json:"timeout" default:"5m" validate:"required" doc:"How long to wait for the new process to be ready."`
}

// Result is what the module returns.
type Result struct {
	Component string            `json:"component" doc:"The option of that name."`
	State     string            `json:"state" doc:"One of current, restarted, not_running, and pending (it is stale, but nothing would start it again)."`
	Reasons   []finding.Finding `json:"reasons,omitempty" doc:"Why it needed a restart."`
	PID       int               `json:"pid,omitempty" doc:"The process that is running now."`
}

func run(task *ansible.Task, args Args) (Result, error) {
	paths := inventory.NewKubePaths(args.ConfigDir, args.CertDir)
	paths.ManifestDir = args.ManifestDir
	done, err := kuberoll.Restart{
		Component: args.Component, Paths: paths, Files: args.Files, Peers: args.Peers, Port: args.Port, Replaces: args.Replaces,
		WillChange: args.WillChange, Recover: args.Recover, AllowOutage: args.AllowOutage, BackupPrefix: args.BackupPrefix,
		Etcdctl: args.Etcdctl, Runtime: kubelive.Runtime(args.Crictl), NewPod: args.NewPod, Timeout: time.Duration(args.Timeout),
		CheckMode: task.CheckMode, Warn: task.Warn,
	}.Run()
	if task.Changed = done.Changed; done.Changed && len(done.Reasons) > 0 {
		task.Message = fmt.Sprintf("restart %s: %s", args.Component, done.Reasons[0])
	}
	if done.Changed || args.Expected && err == nil && done.State != kuberoll.Pending {
		task.Outcome.Restarted(args.Component, done.Reasons)
	}
	return Result{Component: args.Component, State: done.State, Reasons: done.Reasons, PID: done.PID}, err
}
