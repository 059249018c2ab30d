package plan

import (
	"slices"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
)

// isOpen reports a rotation that is under way, or whose cross-signed CA is still served. kubeadm knows of neither:
// it signs with ca.key whatever the phase, and writes no chain. So an enrolment does its work for as long.
func (s standing) isOpen() bool { return s.record != nil || len(s.cross) > 0 }

// supplies reports a credential that kubeadm must not make. Its kubeconfigs work in every phase.
func (e enrolment) supplies(node Node, kind Kind) bool {
	return e.isKeyless(kind.CA) || e.model.Observed != nil && kind.Form != rules.InKubeconfig && slices.Contains(node.ownCAs(), kind.CA)
}

// model is a running control plane that has the rotation's files.
func (s standing) model() Node {
	running := rules.Filter(s.controlPlanes, func(n Node) bool { return !n.Observed.BeforeKubeadm })
	hasFiles := func(n Node) bool {
		return s.takesPart(n) || s.record == nil && len(n.Observed.material(CrossFile).Certs) > 0
	}
	return slices.Concat(rules.Filter(running, hasFiles), running, []Node{{}})[0]
}

// modelled are the model's CAs, keys and rotation files, for a new control plane.
// The record comes first, as ever, and sa.pub follows the keys that it is made from.
func (e enrolment) modelled() []Placement {
	files := []string{RotationFile}
	for _, ca := range CAs {
		files = append(files, CertFile(ca), KeyFile(ca))
	}
	var placements []Placement
	for _, file := range slices.Concat(files, stagedFiles(), []string{CrossFile, LedgerFile, AccountKeyFile, AccountPublicFile}) {
		if material, exists := e.model.Observed.Material(file); exists {
			want := Material{Certs: material.Certs, Key: material.Key, Public: material.Public, Rotation: material.Rotation, Ledger: material.Ledger}
			placements = append(placements, Placement{File: file, Want: want})
		}
	}
	return placements
}

// checkCanFollow refuses a new control plane that cannot be made like the model.
func (e enrolment) checkCanFollow(node Node) error {
	own, model := *node.Observed, *e.model.Observed
	for _, ca := range CAs {
		if held := own.Authorities[ca].Cert; held.Exists && !slices.ContainsFunc(held.Certs, model.Editions(ca).HasCA) {
			return finding.Refuse(finding.CADiffers, "move the files of "+node.Variables.Paths().CertDir+" away",
				"refusing to set %s up: %s is not the cluster's CA", node.Name(), held.Path)
		}
	}
	isUnknown := func(key pki.KeyID) bool {
		return model.keyFile(key) == "" && !slices.Contains(own.material(AccountPublicFile).Public, key)
	}
	if slices.ContainsFunc(model.material(AccountPublicFile).Public, isUnknown) {
		return finding.Refuse(finding.KeyMissing, "copy that file to "+node.Name(),
			"refusing to set %s up: %s on %s has a key that is not the cluster's own", node.Name(), e.model.path(AccountPublicFile), e.model.Name())
	}
	return nil
}

// heldTimer holds the renewal timer that Kubespray is about to install on a new control plane.
func (e enrolment) heldTimer(node Node) []Change {
	if e.model.Observed == nil || len(e.goal.Previous) > 0 || !node.isControlPlane() || !node.isNewcomer() || !node.Variables.KubeadmRenews {
		return nil
	}
	return holdTimer(Node{Observed: &Host{Use: Use{Timer: KubesprayTimer{Installed: true}}}})
}
