// Package kubesign is the kube_sign module.
package kubesign

import (
	"maps"
	"slices"
	"time"

	"clustercerts/internal/ansible"
	"clustercerts/internal/kubefiles"
	"clustercerts/internal/kubepki"
	"clustercerts/internal/signer"
)

// Module signs a batch.
var Module = ansible.Define(ansible.Doc{
	Name:    "kube_sign",
	Summary: "Sign a batch of Kubernetes certificates on a control plane",
	Description: []string{
		"The fourth step of the kube_certs role. It reads the CAs' keys and writes nothing.",
		"With outside_orders from kube_plan it runs on the controller instead, and asks the outside signer.",
		"Each identity comes from the orders. Only the public key comes from a request.",
	},
	Examples: `- name: Sign
  clustercerts.kubespray.kube_sign:
    orders: "{{ plan.batches[0].orders }}"
    requests:
      node1: "{{ hostvars.node1.asked.requests }}"
  delegate_to: "{{ plan.batches[0].signer }}"
  run_once: true
  register: batch
`,
}, run)

// Args are the options.
type Args struct {
	Orders   *ansible.Packed[kubepki.Batch]                `json:"orders" validate:"required" doc:"One batch from kube_plan."`
	Requests map[string]ansible.Packed[kubefiles.Requests] `json:"requests" doc:"What kube_request returned, by host."`

	Command string `json:"sign_command" doc:"The outside signer's command. Neither it nor its output is ever returned."`
	Dir     string `json:"sign_dir" validate:"omitempty,abspath" doc:"Or the outside signer's directory."`
	Timeout int    `json:"sign_timeout" default:"60" validate:"min=1" doc:"Seconds for one call of the command."`
}

// Result is what the module returns.
type Result struct {
	Signed []Delivery `json:"signed" doc:"One entry for each host that gets certificates."`
}

// Delivery is one host's certificates.
type Delivery struct {
	Host         string                            `json:"host" doc:"Its name in the inventory."`
	Certificates *ansible.Packed[kubefiles.Signed] `json:"certificates" doc:"For kube_cert."`
	Sealed       *ansible.Packed[kubefiles.Sealed] `json:"sealed" doc:"For kube_cert too: CAs' keys that a control plane lacks, encrypted for it."`
}

func run(task *ansible.Task, args Args) (Result, error) {
	result := Result{Signed: []Delivery{}}
	if task.CheckMode {
		return result, nil
	}
	requests := map[string]kubefiles.Requests{}
	for host, packed := range args.Requests {
		requests[host] = packed.Value
	}
	signed, rejections, err := sign(args, requests)
	if err != nil {
		return result, err
	}
	sealed, unsealed := kubefiles.Seal(args.Orders.Value, requests)
	for _, rejection := range append(rejections, unsealed...) {
		task.Warn("%s", rejection)
	}
	for _, host := range slices.Sorted(maps.Keys(requests)) {
		if len(signed[host])+len(sealed[host]) > 0 {
			result.Signed = append(result.Signed, Delivery{Host: host, Certificates: ansible.Pack(signed[host]), Sealed: ansible.Pack(sealed[host])})
		}
	}
	return result, nil
}

func sign(args Args, requests map[string]kubefiles.Requests) (map[string]kubefiles.Signed, []error, error) {
	batch := args.Orders.Value
	if batch.CertDir != "" {
		signed, rejections := kubefiles.Sign(batch, requests)
		return signed, rejections, nil
	}
	outside, err := signer.Outside(args.Command, args.Dir, time.Duration(args.Timeout)*time.Second)
	if err != nil {
		return nil, nil, err
	}
	return kubefiles.SignOutside(outside, batch, requests)
}
