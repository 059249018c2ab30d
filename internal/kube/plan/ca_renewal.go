package plan

import (
	"crypto/x509"
	"slices"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

const renewPhase, spreadPhase = "renew", "spread"

// caRenewal gives the CAs new dates under the same keys. Every leaf stays valid, so the order matters only for the restarts.
type caRenewal struct {
	job
	// newest has the edition of each CA that lasts longest.
	newest map[CA]Authority
}

func (j job) renewCAs() (Round, error) {
	standing := readStanding(j.Nodes)
	if standing.record != nil {
		return Round{}, finding.Refuse(finding.RotationOpen, "finish it or roll it back, with rotate_kube_ca.yml",
			"refusing to renew a CA while a rotation is under way")
	}
	ordinary, err := Next(j.Cluster)
	if err != nil {
		return Round{}, err
	}
	r := caRenewal{job: j, newest: ordinary.Authorities}
	for ca, authority := range r.newest {
		if authority.Disputed {
			return Round{}, ordinary.Undone
		}
		for _, node := range j.controlPlanes {
			authority.Cert = rules.BestCopy(authority.Cert, append(pki.Certs{authority.Cert}, node.Observed.Authorities[ca].Cert.Certs...), j.now)
		}
		r.newest[ca] = authority
	}
	if len(j.goal.Previous) == 0 && !ordinary.recovers() && ordinary.Undone == nil {
		if err := j.checkServers(); err != nil {
			return Round{}, err
		}
	}
	return firstPending(r.extend, r.spread, r.publishNewest, r.proveNewest, r.outcome)
}

// due is as for a leaf. kube_certs_force counts in the first round alone.
func (r caRenewal) due(ca *x509.Certificate) bool {
	vars := r.controlPlanes[0].Variables
	isEnding := rules.NearEnd(ca, 0, r.now) || rules.NearEnd(ca, time.Duration(vars.RenewBefore), r.now)
	return len(r.goal.Previous) == 0 && (isEnding || vars.Force) &&
		r.now.Add(time.Duration(vars.CAValidity)).Truncate(time.Second).After(ca.NotAfter)
}

func (r caRenewal) extend() (Round, error) {
	made := map[string][]Placement{}
	for _, ca := range rules.Filter(CAs, func(ca CA) bool { return r.newest[ca].Cert != nil && r.due(r.newest[ca].Cert) }) {
		authority := r.newest[ca]
		isRoot := rules.IsRoot(authority.Cert)
		if authority.Holder == "" || !isRoot && !r.Signer.Intermediates {
			if !pki.ValidAt(authority.Cert, r.now) || rules.NearEnd(authority.Cert, 0, r.now) && !r.renewedElsewhere(ca) {
				return Round{}, finding.Refuse(finding.CANotRenewable,
					"have its issuer renew it, put the result into "+CertFile(ca)+" on one control plane and run again; or run rotate_kube_ca.yml",
					"%s ends on %s, but it is an intermediate or no control plane has its key", CertFile(ca), pki.Date(authority.Cert.NotAfter))
			}
			continue
		}
		renewal := Placement{File: CertFile(ca), Make: &Recipe{
			Makes: RenewedCA, CA: ca, Validity: time.Duration(r.controlPlanes[0].Variables.CAValidity),
			Rest: rules.Filter(authority.Trusted, func(cert *x509.Certificate) bool { return !pki.SameCA(cert, authority.Cert) }),
		}}
		if !isRoot {
			renewal = r.Signer.intermediate(r.controlPlanes[0], renewal.File, *renewal.Make, authority.Cert, r.now)
		}
		made[authority.Holder] = append(made[authority.Holder], renewal)
	}
	return r.round(stance{
		phase: renewPhase, does: "sign each CA that is due again, on one control plane", extent: filesAlone,
		place: func(node Node) []Placement { return made[node.Name()] },
	})
}

// renewedElsewhere reports that some host has an older edition than the newest.
func (r caRenewal) renewedElsewhere(ca CA) bool {
	return slices.ContainsFunc(r.Nodes, func(node Node) bool {
		return !sameCerts(r.withNewest(ca, node), node.Observed.Authorities[ca].Cert.Certs)
	})
}

func (r caRenewal) withNewest(ca CA, node Node) pki.Certs {
	held := slices.Clone(node.Observed.Authorities[ca].Cert.Certs)
	for i, cert := range held {
		if pki.SameCA(cert, r.newest[ca].Cert) {
			held[i] = r.newest[ca].Cert
		}
	}
	return held.Unique()
}

func (r caRenewal) editions(node Node) []Placement {
	var files []Placement
	for _, ca := range CAs {
		files = append(files, Placement{File: CertFile(ca), Want: Material{Certs: r.withNewest(ca, node)}})
	}
	return files
}

// spread also renews the leaves that ended with their CA.
func (r caRenewal) spread() (Round, error) {
	return r.round(stance{
		phase: spreadPhase, does: "put the new dates into every copy", place: r.editions,
		judge: loading(func(n Named) bool { return isMaterial(n) && n.readsOnce() }, func(node Node) map[string]finding.Finding {
			// kube_restart asks etcd itself, and may find that a newer file changed nothing. So that counts once.
			newer := state.ChangedSince(node.Observed.Authorities[EtcdCA].Cert.Modified, node.Observed.Components[KubeadmEtcd].Started)
			return etcdRestart(node, newer && !slices.Contains(r.goal.Previous, spreadPhase))
		}),
		beside: func(node Node) []Change {
			return copiesOf(node, func(ca CA) pki.Certs { return r.withNewest(ca, node) })
		},
	})
}

func (r caRenewal) publishNewest() (Round, error) {
	wanted := map[Publication]pki.Certs{}
	for entry, ca := range publishedCAs {
		wanted[entry] = r.withNewest(ca, r.controlPlanes[0])
	}
	return r.publish(spreadPhase, wanted, func(CA, *x509.Certificate) bool { return true })
}

func (r caRenewal) proveNewest() (Round, error) {
	doubts := r.rootCADoubts(r.newest[ClusterCA].Cert)
	for _, node := range r.controlPlanes {
		for ca, authority := range r.newest {
			if doubt := doubtAbout(node, VerifierOf(ca), TargetOf(ca), pki.KeyIDOf(authority.Cert.PublicKey), true); doubt != "" {
				doubts = append(doubts, doubt)
			}
		}
	}
	return r.proven(spreadPhase, doubts)
}

func (r caRenewal) outcome() (Round, error) {
	lines := []string{"No CA is due. kube_certs_force=true renews them now."}
	if len(r.goal.Previous) > 0 {
		lines = []string{"Every copy in the cluster has the new dates. Pods that are running, and kubeconfigs elsewhere, " +
			"keep the old ones: restart or replace those before the old end."}
	}
	for _, ca := range rules.Filter(CAs, func(ca CA) bool { return r.newest[ca].Cert != nil }) {
		lines = append(lines, CertFile(ca)+" ends on "+pki.Date(r.newest[ca].Cert.NotAfter))
	}
	return conclude(lines...)
}
