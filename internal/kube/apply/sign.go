package apply

import (
	"cmp"
	"crypto/sha256"
	"crypto/x509"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/observe"
	"clustercerts/internal/rules"
	"clustercerts/internal/signer"
)

// Batches gives each order to the control plane that signs with its CA, by name, or to the outside signer.
// What needs no CA goes along with the cluster CA's orders.
func Batches(round kubeplan.Round) (inside map[string]signer.Batch, outside signer.Batch) {
	holders := rules.Filter(round.ControlPlanes, func(n kubeplan.Node) bool { return n.Observed != nil })
	if len(holders) == 0 {
		return nil, outside
	}
	inside, outside.Divisible = map[string]signer.Batch{}, !round.Again
	controller := kubeplan.Node{Variables: holders[0].Variables}
	controller.Variables.Name = kubeplan.ControllerName
	for _, node := range append(slices.Clone(round.Targets), controller) {
		work := round.Work[node.Name()]
		for _, change := range rules.Filter(work.Changes, kubeplan.Change.Asks) {
			name := round.Authorities[kubeplan.ClusterCA].Holder
			switch {
			case change.Encryption != nil:
				name = change.Encryption.From
			case change.NeedsKey():
				name = change.Place.From
			case change.Issue.Outside:
				outside.Now, outside.Orders = work.Now, append(outside.Orders, outsideOrder(node, change))
				continue
			default:
				name = cmp.Or(change.Issue.SignedOn, name)
			}
			holder := holders[max(0, slices.IndexFunc(holders, func(n kubeplan.Node) bool { return n.Name() == name }))]
			batch := inside[holder.Name()]
			batch.Now, batch.KeyFiles = work.Now, observe.SigningKeyFiles(holder.Variables.Paths().CertDir)
			add(&batch, holder, node, change)
			inside[holder.Name()] = batch
		}
	}
	return inside, outside
}

// SignHere requests and signs a control plane's certificates with its own keys.
func SignHere(node kubeplan.Node, work kubeplan.Work) (signer.Delivery, error) {
	batch := signer.Batch{Now: work.Now, KeyFiles: observe.SigningKeyFiles(work.Paths.CertDir)}
	for _, change := range rules.Filter(work.Changes, kubeplan.Change.Issues) {
		add(&batch, node, node, change)
	}
	request, err := Request(work)
	if err != nil {
		return signer.Delivery{}, err
	}
	return batch.SignFor(node.Name(), request)
}

// add puts into the holder's batch what the node needs for the change.
func add(batch *signer.Batch, holder, node kubeplan.Node, change kubeplan.Change) {
	if change.Encryption != nil {
		batch.Keyrings = []string{holder.Observed.Encryption.Path, path.Join(holder.Variables.Paths().CertDir, kubeplan.KeyringFile)}
		for _, id := range change.Encryption.Needs {
			batch.Grant(node.Name(), id)
		}
		return
	}
	if change.NeedsKey() {
		batch.Grant(node.Name(), change.Place.Want.Key)
		return
	}
	order := signer.Order{Host: node.Name(), Name: change.Key(), Issue: change.Issue.Issue}
	if files := cmp.Or(change.Issue.SignedWith, change.Issue.CA); files == kubeplan.ThrowawayCA {
		order.Throwaway = fmt.Sprint(node.NodeName(), kubeplan.ThrowawayMark, batch.Now.Unix())
		batch.Orders = append(batch.Orders, order)
	} else if ca := signingCA(*holder.Observed, files, batch.Now); ca != nil {
		batch.Add(order, ca)
	}
}

// signingCA is the certificate in the CA's file that goes with its key.
func signingCA(holder kubeplan.Host, files kubeplan.CA, now time.Time) *x509.Certificate {
	cert, _ := holder.Material(kubeplan.CertFile(files))
	key, _ := holder.Material(kubeplan.KeyFile(files))
	if i := slices.IndexFunc(cert.Certs, key.Key.Fits); i >= 0 {
		return rules.BestCopy(cert.Certs[i], cert.Certs, now)
	}
	return nil
}

// outsideOrder has a label that names its files in the signer's directory.
func outsideOrder(node kubeplan.Node, change kubeplan.Change) signer.Order {
	host, issue, name := node.Name(), change.Issue, change.Key()
	order := signer.Order{
		Host: host, Name: name, Issue: issue.Issue, CA: kubeplan.TargetOf(issue.CA), Issuers: issue.Issuers, Replaces: issue.Replaces,
		NoShorter: node.Variables.AsksForLife(issue.Identity.Validity),
	}
	switch {
	case issue.Identity.IsCA:
		order.Label, order.Vouches = "kube-"+order.CA, issue.CA == kubeplan.ClusterCA
	case host == kubeplan.ControllerName:
		// Two directories may hold files of one name.
		order.Label = fmt.Sprintf("kube-%s-%.4x", path.Base(name), sha256.Sum256([]byte(name)))
	default:
		order.Label = "kube-" + strings.ReplaceAll(name, "/", "-") + "@" + host
	}
	return order
}
