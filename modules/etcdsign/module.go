// Package etcdsign is the etcd_sign module.
package etcdsign

import (
	"maps"
	"slices"
	"time"

	"clustercerts/internal/ansible"
	etcdapply "clustercerts/internal/etcd/apply"
	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/inventory"
	"clustercerts/internal/rules"
	"clustercerts/internal/signer"
	"clustercerts/modules/steps"
)

// Module signs a whole batch in one call.
var Module = ansible.Define(ansible.Doc{
	Name:    "etcd_sign",
	Summary: "Sign many hosts' requests in one call on a member that holds the CA's key",
	Description: []string{
		"A request supplies only a public key. The subject, names and usages come from certificates.",
		"It writes nothing.",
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
	CertDir      string            `json:"cert_dir" default:"/etc/ssl/etcd/ssl" validate:"abspath" doc:"The directory with the CA and its key."`
	Requests     map[string]string `json:"requests" doc:"The request that etcd_cert returned, by host."`
	Certificates []Certificate     `json:"certificates" validate:"required,dive" doc:"What each host may have."`
}

// Certificate is one that a host may be given.
type Certificate struct {
	Host  inventory.HostName `json:"host" validate:"required" doc:"Its inventory name."`
	Kind  etcdplan.Kind      `json:"kind" default:"node" validate:"oneof=member admin node" doc:"Which certificate."`
	Names []string           `json:"names" validate:"max=1000" doc:"A member certificate's names, besides the loopback ones."`
	Days  int                `json:"days" default:"36500" validate:"min=1,max=100000" doc:"Its life."`
}

// Run is the module.
func Run(task *ansible.Task, args Args) (steps.Signed, error) {
	batch, err := batchOf(args, task.Now)
	if err != nil {
		return steps.Signed{}, err
	}
	requests, granted := steps.ReadRequests(task, args.Requests), map[[2]string]bool{}
	for _, order := range batch.Orders {
		granted[[2]string{order.Host, order.Name}] = true
	}
	for _, host := range slices.Sorted(maps.Keys(requests)) {
		for kind := range requests[host].Proofs {
			if !granted[[2]string{host, kind}] {
				requests[host] = signer.Request{}
				task.Warn("nothing was signed for %s: it asked for a certificate of the kind %q, which it was not to have", host, kind)
			}
		}
	}
	signed, err := steps.Answer(task, signer.Outside{}, batch, requests)
	for _, delivery := range signed.Deliveries {
		delivery.Value.Issuer = batch.CAs
	}
	return signed, err
}

func batchOf(args Args, now time.Time) (signer.Batch, error) {
	batch := signer.Batch{Now: now, KeyFiles: etcdapply.KeyFiles(args.CertDir)}
	ca, err := etcdapply.OwnCA(args.CertDir)
	if err != nil {
		return batch, err
	}
	for _, wanted := range args.Certificates {
		names, err := inventory.Names("names", wanted.Names...)
		if err != nil {
			return batch, err
		}
		identity := etcdplan.UsualIdentity(wanted.Kind, string(wanted.Host), names, time.Duration(wanted.Days)*inventory.Day, ca)
		batch.Add(signer.Order{Host: string(wanted.Host), Name: string(wanted.Kind), Issue: rules.Issue{Identity: identity}}, ca)
	}
	return batch, nil
}
