// Package kubesign is the kube_sign module.
package kubesign

import (
	"clustercerts/internal/ansible"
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
	Orders   *ansible.Packed[signer.Batch]             `json:"orders" validate:"required" doc:"One batch from kube_plan."`
	Requests map[string]ansible.Packed[signer.Request] `json:"requests" doc:"What kube_request returned, by host."`

	signer.Outside
}

// Result is what the module returns.
type Result struct {
	Signed []Delivery `json:"signed" doc:"One entry for each host that gets certificates."`
}

// Delivery is one host's certificates.
type Delivery struct {
	Host     string                           `json:"host" doc:"Its name in the inventory."`
	Delivery *ansible.Packed[signer.Delivery] `json:"delivery" doc:"For kube_cert."`
}

func run(task *ansible.Task, args Args) (result Result, err error) {
	requests := map[string]signer.Request{}
	for host, packed := range args.Requests {
		requests[host] = packed.Value
	}
	var signed signer.Signed
	switch batch := args.Orders.Value; {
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
	result.Signed = []Delivery{}
	for host, delivery := range signed.Deliveries {
		result.Signed = append(result.Signed, Delivery{Host: host, Delivery: ansible.Pack(delivery)})
	}
	return result, err
}
