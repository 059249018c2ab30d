// Package etcdsign is the etcd_sign module.
package etcdsign

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"clustercerts/internal/ansible"
	"clustercerts/internal/etcddir"
	"clustercerts/internal/etcdpki"
	"clustercerts/internal/inventory"
	"clustercerts/internal/pki"
	"clustercerts/internal/plan"
	"clustercerts/internal/signer"
)

// Module signs a whole batch in one call.
var Module = ansible.Define(ansible.Doc{
	Name:    "etcd_sign",
	Summary: "Sign many hosts' requests in one call on a member that holds the CA's key",
	Description: []string{
		"A request supplies only a public key. The subject, names and usages come from certificates or batch.",
		"It writes nothing. A CA key that a member lacks is returned sealed to a key that only that member has.",
		"With outside_batch from etcd_plan it runs on the controller instead, and asks the outside signer.",
	},
	Examples: `- name: Make a key and a request on the worker
  clustercerts.kubespray.etcd_cert:
    host: worker1
    kinds: [node]
  register: asked

- name: Sign it on a member
  clustercerts.kubespray.etcd_sign:
    requests:
      worker1: "{{ asked.request }}"
    certificates:
      - host: worker1
        kind: node
  delegate_to: node1
  when: asked.request is defined
  register: signed

- name: Install it
  clustercerts.kubespray.etcd_cert:
    host: worker1
    kinds: [node]
    delivery: "{{ signed.deliveries.worker1 }}"
  when: asked.request is defined
`,
}, Run)

// Args are the options.
type Args struct {
	CertDir      string                        `json:"cert_dir" default:"/etc/ssl/etcd/ssl" validate:"abspath" doc:"The directory with the CA and its key."`
	Requests     map[string]string             `json:"requests" doc:"The request that etcd_cert returned, by host."`
	Certificates []Certificate                 `json:"certificates" validate:"required_without=Batch,dive" doc:"What each host may have. Required without batch."`
	Batch        *ansible.Packed[signer.Batch] `json:"batch" doc:"The same, from etcd_plan."`

	signer.Outside
}

// Certificate is one that a host may be given.
type Certificate struct {
	Host  inventory.HostName `json:"host" validate:"required" doc:"Its inventory name."`
	Kind  etcdpki.Kind       `json:"kind" default:"node" validate:"oneof=member admin node" doc:"Which certificate."`
	Names []string           `json:"names" validate:"max=1000" doc:"A member certificate's names, besides the loopback ones."`
	Days  int                `json:"days" default:"36500" validate:"min=1,max=100000" doc:"Its life."`
}

// Result is what the module returns.
type Result struct {
	Deliveries map[string]*ansible.Packed[signer.Delivery] `json:"deliveries" doc:"The delivery for etcd_cert, by host. A host whose request was refused gets an empty one, and a warning says why."`
	CA         *ansible.Packed[pki.Certs]                  `json:"ca,omitempty" doc:"The intermediate CA that the outside signer gave, for etcd_plan."`
}

// Run is the module.
func Run(task *ansible.Task, args Args) (Result, error) {
	batch, err := batchOf(args, task.Now)
	if err != nil {
		return Result{}, err
	}
	requests := readRequests(task, args.Requests, batch)
	var signed signer.Signed
	switch {
	case task.CheckMode:
	case batch.KeyFiles == nil:
		args.WorkDir, args.KeepIn = string(task.Caller.WorkDir), string(task.Caller.Home)
		signed, err = args.Sign(batch, requests)
	default:
		signed, err = batch.Sign(requests)
	}
	for _, warning := range signed.Warnings {
		task.Warn("%s", warning)
	}
	result := Result{Deliveries: map[string]*ansible.Packed[signer.Delivery]{}}
	for host := range args.Requests {
		delivery := signed.Deliveries[host]
		if args.Batch == nil {
			delivery.Issuer = batch.CAs
		}
		result.Deliveries[host] = ansible.Pack(delivery)
	}
	if ca := signed.Deliveries[""].Certs[""]; ca != nil {
		result.CA = ansible.Pack(ca)
	}
	return result, err
}

// readRequests passes over one that cannot be used. It comes from its host, and must not fail the others.
func readRequests(task *ansible.Task, sent map[string]string, batch signer.Batch) map[string]signer.Request {
	requests, granted := map[string]signer.Request{}, map[[2]string]bool{}
	for _, order := range batch.Orders {
		granted[[2]string{order.Host, order.Name}] = true
	}
	for _, host := range slices.Sorted(maps.Keys(sent)) {
		var request ansible.Packed[signer.Request]
		err := request.UnmarshalText([]byte(sent[host]))
		for kind := range request.Value.Proofs {
			if !granted[[2]string{host, kind}] {
				err = fmt.Errorf("it asked for a certificate of the kind %q, which it was not to have", kind)
			}
		}
		if err != nil {
			task.Warn("nothing was signed for %s: %v", host, err)
		} else {
			requests[host] = request.Value
		}
	}
	return requests
}

func batchOf(args Args, now time.Time) (signer.Batch, error) {
	if args.Batch != nil {
		return args.Batch.Value, nil
	}
	batch := signer.Batch{Now: now, KeyFiles: etcddir.KeyFiles(args.CertDir)}
	ca, err := etcddir.OwnCA(args.CertDir)
	if err != nil {
		return batch, err
	}
	for _, wanted := range args.Certificates {
		names, err := inventory.Names("names", wanted.Names...)
		if err != nil {
			return batch, err
		}
		identity := etcdpki.UsualIdentity(wanted.Kind, string(wanted.Host), names, time.Duration(wanted.Days)*inventory.Day, ca)
		batch.Add(signer.Order{Host: string(wanted.Host), Name: string(wanted.Kind), Issue: plan.Issue{Identity: identity}}, ca)
	}
	return batch, nil
}
