// Package etcdcert is the etcd_cert module.
package etcdcert

import (
	"fmt"
	"time"

	"clustercerts/internal/ansible"
	etcdapply "clustercerts/internal/etcd/apply"
	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/finding"
	"clustercerts/internal/inventory"
	"clustercerts/internal/pki"
	"clustercerts/internal/signer"
)

// Module converges one host's etcd certificates.
var Module = ansible.Define(ansible.Doc{
	Name:    "etcd_cert",
	Summary: "Issue a host's etcd certificates, and reissue only those that are wrong",
	Description: []string{
		"Keeps the member, admin and node certificates under Kubespray's file names. It never creates a CA; the etcd_certs role does that.",
		"On a host with the CA's key, one task does the job.",
		"Elsewhere it makes the keys and returns a request. Give that to etcd_sign on a member, then call this module again with the delivery.",
		"A renewal keeps the key, and etcd serves the new certificate at once, with no restart.",
	},
	Diff: "Describes changed certificates, and never shows a key.",
	Examples: `- name: Keep a member's certificates right
  clustercerts.kubespray.etcd_cert:
    host: "{{ inventory_hostname }}"
    kinds: [member, admin]
    names: [node1, node2, node3, 192.0.2.1, 192.0.2.2, 192.0.2.3]
`,
}, Run)

// Args are the options.
type Args struct {
	Host        inventory.HostName `json:"host" validate:"required" doc:"The inventory name, which is part of the file names."`
	Kinds       []etcdplan.Kind    `json:"kinds" default:"member,admin" validate:"min=1,dive,oneof=member admin node" doc:"The certificates that the host needs."`
	CertDir     string             `json:"cert_dir" default:"/etc/ssl/etcd/ssl" validate:"abspath" doc:"The directory, with ca.pem in it."`
	Names       []string           `json:"names" validate:"max=1000" doc:"DNS names and IP addresses that the member certificate must have, besides localhost and 127.0.0.1. List every member's."`
	KeyType     string             `json:"key_type" default:"rsa" validate:"oneof=rsa ecdsa" doc:"The type of new keys. An existing key is kept."`
	KeySize     int                `json:"key_size" default:"2048" validate:"min=1024,max=8192" doc:"The size of new RSA keys."`
	Days        int                `json:"days" default:"36500" validate:"min=1,max=100000" doc:"The life of a new certificate, which never outlasts the CA."`
	RenewBefore inventory.Duration `json:"renew_before" doc:"Renew when less than this is left, such as 30d. By default, a third of the certificate's life."`
	Force       bool               `json:"force" default:"false" doc:"Reissue with new keys and no extra names."`
	Prune       bool               `json:"prune" default:"false" doc:"Drop names that nothing asks for, and remove other hosts' files."`
	Owner       string             `json:"owner" default:"etcd" doc:"The owner of new files."`
	Group       string             `json:"group" default:"root" doc:"Their group."`
	ConfigDir   string             `json:"kube_config_dir" default:"/etc/kubernetes" validate:"abspath" doc:"Kubernetes' directory. Files that its API server names are never pruned."`
	ManifestDir string             `json:"kube_manifest_dir" validate:"omitempty,abspath" doc:"The static pods' directory. By default, manifests in kube_config_dir."`
	EnvFile     string             `json:"env_file" default:"/etc/etcd.env" validate:"abspath" doc:"etcd's settings. If it runs, it must trust the CA, and keeps the addresses that it uses."`

	Delivery *ansible.Packed[signer.Delivery] `json:"delivery" doc:"This host's entry in the result of etcd_sign."`
}

// Result is what the module returns.
type Result struct {
	Certificates map[etcdplan.Kind]Certificate   `json:"certificates" doc:"For each kind, its path, serial_before, serial_after and reasons. In check mode, serial_after is empty for one that would be reissued."`
	Reasons      []finding.Finding               `json:"reasons" doc:"Everything that was wrong."`
	Request      *ansible.Packed[signer.Request] `json:"request,omitempty" doc:"What to give to etcd_sign. No certificate has changed yet."`
}

// Run is the module.
func Run(task *ansible.Task, args Args) (Result, error) {
	job, err := newJob(task, args)
	if err != nil {
		return Result{}, err
	}
	return Do(task, job)
}

// Do carries out the job of the module's options, or of an order from the roles' plan.
func Do(task *ansible.Task, job etcdapply.Job) (Result, error) {
	done, err := job.Run()
	switch {
	case err != nil:
		return Result{Reasons: etcdplan.Reasons(done.Changes)}, err
	case done.Request == nil && done.Staged:
		task.Changed, task.Message = true, "the new certificates are kept beside their keys, for a later phase"
		return Result{Certificates: serials(job.Want, nil, done.Before, nil), Reasons: []finding.Finding{}}, nil
	case done.Request == nil:
		return report(task, job.Want, done.Changes, done.Before, done.After), nil
	}
	if task.Changed = done.Staged; job.Want.Standalone {
		task.Message = fmt.Sprintf("%s has no CA key, so nothing is issued yet: give request to etcd_sign", job.Want.Dir)
		task.Warn("%s", task.Message)
	}
	unchanged := serials(job.Want, done.Changes, done.Before, &done.Before)
	return Result{Certificates: unchanged, Reasons: etcdplan.Reasons(done.Changes), Request: ansible.Pack(*done.Request)}, nil
}

func newJob(task *ansible.Task, args Args) (etcdapply.Job, error) {
	job := etcdapply.Job{CheckMode: task.CheckMode, Warn: task.Warn}
	if args.Delivery != nil {
		job.Delivery = &args.Delivery.Value
	}
	job.Want = etcdplan.Wanted{
		Host: string(args.Host), Dir: args.CertDir, Owner: args.Owner, Group: args.Group, Now: task.Now,
		Key: pki.KeySpec{Type: args.KeyType, Bits: args.KeySize}, Force: args.Force, Prune: args.Prune,
	}
	asked := etcdplan.Standalone{
		Kinds: args.Kinds, Validity: time.Duration(args.Days) * inventory.Day, RenewBefore: time.Duration(args.RenewBefore),
	}
	var err error
	if asked.Names, err = inventory.Names("names", args.Names...); err == nil {
		err = job.Alone(asked, args.EnvFile, args.ConfigDir, args.ManifestDir)
	}
	return job, err
}
