package plan

import (
	"cmp"
	"slices"

	"clustercerts/internal/encryption"
	"clustercerts/internal/finding"
	"clustercerts/internal/rules"
)

// KeptFile says how the link is to treat Kubespray's file for encryption at rest. It is "" while no API server has a key in it.
type KeptFile string

// Kubespray would write a file that is in use again with the same keys, or with others.
const (
	KeptAsKubesprays KeptFile = "same"
	KeptOtherwise    KeptFile = "other"
)

// withEncryption follows the other rounds before Kubespray's control plane role.
// It gives the file in use to each control plane that lacks it, and refuses to let kubeadm restart a server into a bad one.
func withEncryption(before Round, cluster Cluster) (Round, error) {
	isKubesprays := func(n Node) bool { return n.encrypts() && n.Observed.Encryption.Path == n.path(EncryptionFile) }
	k := rekey{now: cluster.Now(), servers: rules.Filter(cluster.Nodes, isKubesprays)}
	live := liveEncryption(k.servers)
	if len(k.servers) == 0 || before.Again {
		return before, nil
	}
	round := k.newRound(seedPhase, "a control plane gets the file that the API servers encrypt with")
	round.ControlPlanes = rules.Filter(cluster.Nodes, func(n Node) bool { return n.isControlPlane() && n.Observed != nil })
	round.Targets, round.Rotating = rules.Filter(round.ControlPlanes, func(n Node) bool { return !n.OutsideLimit }), false
	for _, node := range round.Targets {
		if err := k.share(&round, node, live); err != nil {
			return before, err
		}
		before.Warnings = slices.Compact(append(before.Warnings, node.unmetEncryption(live)...))
	}
	// In check mode the other rounds' work is still pending, and is the one to be shown.
	if round.Pending && !before.Pending {
		before.Plan, before.Progress, before.Work, before.Pending = round.Plan, round.Progress, round.Work, true
		before.Targets, before.ControlPlanes = round.Targets, round.ControlPlanes
	}
	before.Kept = keptFile(k.servers, live)
	return before, nil
}

func (k rekey) share(round *Round, node Node, live encryption.Shape) error {
	e := node.Observed.Encryption
	switch {
	case e == nil || e.Path != node.path(EncryptionFile):
		return nil
	case e.Named && e.Shape != nil:
		// With etcd down nothing can be compared, and Kubespray may be here to bring it back.
		if faults := e.Hazards(len(k.servers) == 1); faults != nil && e.Stored.Problem == "" {
			return finding.Refuse(faults[0].Code, EncryptionHint,
				"refusing to let Kubespray restart the API server on %s: %s", node.Name(), faults[0])
		}
		return nil
	case live == nil:
		return finding.Refuse(finding.EncryptionUnreadable, EncryptionHint,
			"refusing to set %s up: no API server has a %s that is seen to open what etcd holds", node.Name(), EncryptionFile)
	case live.Equal(e.Shape):
		return nil
	}
	change := EncryptionChange{Shape: live}
	if err := change.findSecrets(e, live.Keys(), k.servers); err != nil {
		return err
	}
	round.addEncryption(node, SetEncryption, change)
	round.Work[node.Name()].Changes[0].Reasons = finding.One(finding.EncryptionDiffers, e.Path, "it is not the file in use")
	return nil
}

// liveEncryption is a file that a working API server has loaded, or else one that nothing speaks against.
func liveEncryption(servers []Node) encryption.Shape {
	servers = rules.Filter(servers, func(n Node) bool {
		return n.Observed.Encryption.Shape != nil && n.Observed.Encryption.Hazards(false) == nil
	})
	if len(servers) == 0 {
		return nil
	}
	works := func(n Node) bool {
		return n.runsAPIServer() && n.Observed.Components[APIServer].Fault == "" && !n.Observed.Encryption.Unloaded
	}
	return servers[max(0, slices.IndexFunc(servers, works))].Observed.Encryption.Shape
}

func keptFile(servers []Node, live encryption.Shape) KeptFile {
	keys := live.Keys()
	if slices.Equal(keys, []encryption.Key{encryption.Plain}) {
		return ""
	}
	vars := servers[0].Variables
	key := encryption.Key{Provider: cmp.Or(vars.EncryptionProvider, encryption.Secretbox), Name: encryption.KubesprayName}
	key.ID = append(keys, key)[0].ID
	written := encryption.Shape{{Resources: vars.EncryptionResources, Keys: []encryption.Key{key, encryption.Plain}}}
	if slices.ContainsFunc(servers, func(n Node) bool { return !n.Observed.Encryption.Shape.Equal(written) }) {
		return KeptOtherwise
	}
	return KeptAsKubesprays
}

// unmetEncryption says what Kubespray would have changed. One API server after the other would then write what the rest cannot read.
func (n Node) unmetEncryption(live encryption.Shape) []string {
	for _, resource := range n.Variables.EncryptionResources {
		writer := live.KeysOf(resource)[0]
		if live != nil && (writer == encryption.Plain || writer.Provider != cmp.Or(n.Variables.EncryptionProvider, writer.Provider)) {
			return []string{EncryptionFile + " is in use, and is kept; rotate_encryption_key.yml applies the inventory's resources and algorithm"}
		}
	}
	return nil
}
