package steps

import (
	"maps"
	"slices"

	"clustercerts/internal/ansible"
	"clustercerts/internal/pki"
	"clustercerts/internal/report/outcome"
	"clustercerts/internal/signer"
)

type signArgs struct {
	Batch ansible.Packed[signer.Batch] `json:"batch"`
	// Requests are by host, from the action plugin.
	Requests map[string]string `json:"requests"`
	signer.Outside
}

// Signed is the result of certs_sign and of etcd_sign.
type Signed struct {
	Deliveries map[string]*ansible.Packed[signer.Delivery] `json:"deliveries" doc:"The delivery for etcd_cert, by host. A host whose request was refused gets an empty one, and a warning says why."`
	CA         *ansible.Packed[pki.Certs]                  `json:"ca,omitempty" doc:"The intermediate CA that the outside signer gave, for the next plan."`
}

func sign(task *ansible.Task, args signArgs) (Signed, error) {
	return Answer(task, args.Outside, args.Batch.Value, ReadRequests(task, args.Requests))
}

// ReadRequests has an empty request for one that cannot be read. It comes from its host, and must not fail the others.
func ReadRequests(task *ansible.Task, sent map[string]string) map[string]signer.Request {
	requests := map[string]signer.Request{}
	for _, host := range slices.Sorted(maps.Keys(sent)) {
		var request ansible.Packed[signer.Request]
		if err := request.UnmarshalText([]byte(sent[host])); err != nil {
			task.Warn("nothing was signed for %s: %v", host, err)
		}
		requests[host] = request.Value
	}
	return requests
}

// Answer signs with this host's keys, or asks the outside signer if the batch names none.
func Answer(task *ansible.Task, outside signer.Outside, batch signer.Batch, requests map[string]signer.Request) (_ Signed, err error) {
	var signed signer.Signed
	switch {
	case task.CheckMode:
	case batch.KeyFiles == nil:
		outside.WorkDir, outside.KeepIn = string(task.Caller.WorkDir), string(task.Caller.Home)
		signed, err = outside.Sign(batch, requests)
		task.Outcome.Plan = expiries(batch, signed)
	default:
		signed, err = batch.Sign(requests)
	}
	for _, warning := range signed.Warnings {
		task.Warn("%s", warning)
	}
	result := Signed{Deliveries: map[string]*ansible.Packed[signer.Delivery]{}}
	for host := range requests {
		result.Deliveries[host] = ansible.Pack(signed.Deliveries[host])
	}
	if ca := signed.Deliveries[""].Certs[""]; ca != nil {
		result.CA = ansible.Pack(ca)
	}
	return result, err
}

// expiries correct the plan's next expiry, since an outside signer may give a shorter life than was planned.
func expiries(batch signer.Batch, signed signer.Signed) *outcome.Plan {
	seen := &outcome.Plan{Now: batch.Now}
	for _, order := range batch.Orders {
		if cert := signed.Deliveries[order.Host].Certs[order.Name].Leaf(); cert != nil && order.Host != "" {
			seen.Domain = "signed with " + order.Label
			seen.Count(order.Host, order.Label, nil, cert.NotAfter)
		}
	}
	return seen
}
