// Package etcdsign is the etcd_sign module.
package etcdsign

import (
	"maps"
	"slices"
	"time"

	"clustercerts/internal/ansible"
	"clustercerts/internal/etcddir"
	"clustercerts/internal/etcdpki"
	"clustercerts/internal/finding"
	"clustercerts/internal/inventory"
	"clustercerts/internal/pki"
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
	CertDir      string                         `json:"cert_dir" default:"/etc/ssl/etcd/ssl" validate:"abspath" doc:"The directory with the CA and its key."`
	Requests     map[string]string              `json:"requests" doc:"The request that etcd_cert returned, by host."`
	Certificates []Certificate                  `json:"certificates" validate:"required_without=Batch,dive" doc:"What each host may have. Required without batch."`
	Batch        *ansible.Packed[etcddir.Batch] `json:"batch" doc:"The same, from etcd_plan."`

	Command string `json:"sign_command" doc:"The outside signer's command. Neither it nor its output is ever returned."`
	Dir     string `json:"sign_dir" validate:"omitempty,abspath" doc:"Or the outside signer's directory."`
	Timeout int    `json:"sign_timeout" default:"60" validate:"min=1" doc:"Seconds for one call of the command."`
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
	Deliveries map[string]*ansible.Packed[etcddir.Delivery] `json:"deliveries" doc:"The delivery for etcd_cert, by host. A host whose request was refused gets an empty one, and a warning says why."`
	CA         *ansible.Packed[pki.Certs]                   `json:"ca,omitempty" doc:"The intermediate CA that the outside signer gave, for etcd_plan."`
}

// Run is the module.
func Run(task *ansible.Task, args Args) (Result, error) {
	batch, err := batchOf(args, task.Now)
	if err != nil {
		return Result{}, err
	}
	// A request comes from its host, so one that cannot be read must not fail the others.
	requests, failures := map[string]etcddir.Request{}, map[string]error{}
	for host, text := range args.Requests {
		var request ansible.Packed[etcddir.Request]
		if err := request.UnmarshalText([]byte(text)); err != nil {
			failures[host] = err
		} else if !task.CheckMode {
			requests[host] = request.Value
		}
	}
	signed, err := sign(task, args, batch, requests)
	maps.Copy(failures, signed.Failures)
	for _, host := range slices.Sorted(maps.Keys(failures)) {
		task.Warn("nothing was signed for %s: %v", host, failures[host])
	}
	result := Result{Deliveries: map[string]*ansible.Packed[etcddir.Delivery]{}}
	for host := range args.Requests {
		delivery := signed.Deliveries[host]
		if args.Batch == nil {
			delivery.Issuer = batch.Issuer
		}
		result.Deliveries[host] = ansible.Pack(delivery)
	}
	if signed.CA != nil {
		result.CA = ansible.Pack(signed.CA)
	}
	return result, err
}

func sign(task *ansible.Task, args Args, batch etcddir.Batch, requests map[string]etcddir.Request) (signed etcddir.Signed, err error) {
	if len(batch.Outside) == 0 {
		signed.Deliveries, signed.Failures, err = etcddir.Sign(args.CertDir, batch, requests)
		return signed, err
	}
	outside, err := signer.Outside(args.Command, args.Dir, time.Duration(args.Timeout)*time.Second)
	if err != nil || task.CheckMode {
		return signed, err
	}
	signed, err = etcddir.SignOutside(outside, batch, requests)
	if ca := signed.CA.Leaf(); ca != nil && batch.Outside[0].CutsShort(ca) {
		task.Warn("%s", finding.New(finding.LifeShortened, etcdpki.CAName, "the signer ends it on %s, not on %s as etcd_certs_ca_duration asks",
			pki.Date(ca.NotAfter), pki.Date(batch.Outside[0].Ends)))
	}
	return signed, err
}

func batchOf(args Args, now time.Time) (etcddir.Batch, error) {
	if args.Batch != nil {
		return args.Batch.Value, nil
	}
	batch, err := etcddir.NewBatch(args.CertDir, now)
	if err != nil {
		return batch, err
	}
	for _, wanted := range args.Certificates {
		names, err := inventory.Names("names", wanted.Names...)
		if err != nil {
			return batch, err
		}
		batch.Allow(string(wanted.Host), wanted.Kind, names, time.Duration(wanted.Days)*inventory.Day)
	}
	return batch, nil
}
