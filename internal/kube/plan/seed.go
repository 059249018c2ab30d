package plan

import (
	"slices"
	"time"

	"clustercerts/internal/finding"
	jobs "clustercerts/internal/job"
	"clustercerts/internal/rules"
)

const seedPhase = "seed"

// isNew reports control planes on which kubeadm has not run. Kubespray starts the kubelet before that, which signs itself a certificate.
func (c Cluster) isNew() bool {
	controlPlanes := rules.Filter(c.Nodes, Node.isControlPlane)
	return len(controlPlanes) > 0 && !slices.ContainsFunc(controlPlanes, func(n Node) bool {
		if n.Observed == nil {
			return true
		}
		_, isInstalled := n.Observed.Components[APIServer]
		return isInstalled || n.Observed.Credentials[APIServerCert].Cert.Exists || n.Observed.Credentials[KubeletConf].Leaf() != nil
	})
}

// checkIsNew tells such a cluster from one whose control planes have been wiped. Only Kubespray's own run may leave hosts out.
func (c Cluster) checkIsNew(goal Goal) *finding.Refusal {
	var absent, traces []string
	if goal.Name != "seed" {
		absent = goal.Absent
	}
	for _, node := range rules.Filter(c.Nodes, func(n Node) bool { return n.Observed != nil && n.Name() != c.First }) {
		if file := node.Observed.Authorities[ClusterCA].Cert; file.Exists {
			traces = append(traces, node.Name()+" trusts one in "+file.Path)
		}
	}
	return jobs.CheckIsNew(absent, traces, "restore kube_cert_dir on "+c.First+"; for a new cluster, run Kubespray's reset.yml first")
}

// seed gives a new cluster's first control plane its CAs. kubeadm uses those that it finds, and hands them to the others.
func seed(cluster Cluster, goal Goal) (Round, error) {
	j := job{Cluster: cluster, now: cluster.Now()}
	j.Nodes = rules.Filter(cluster.Nodes, func(n Node) bool { return n.Observed != nil })
	first := rules.Filter(j.Nodes, func(n Node) bool { return n.Name() == cluster.First && !n.OutsideLimit })
	if len(first) == 0 {
		return Round{}, finding.Refuse(finding.HostAbsent, "run without --limit",
			"a new cluster's CAs go to the first control plane, %s, which is not in this run", cluster.First)
	}
	var files []Placement
	for _, ca := range first[0].ownCAs() {
		if node := first[0]; !node.Observed.Authorities[ca].Cert.Exists {
			recipe := Recipe{Makes: NextCA, CA: ca, Validity: time.Duration(node.Variables.CAValidity)}
			files = append(files, cluster.Signer.intermediate(node, CertFile(ca), recipe, nil, j.now))
		}
	}
	if len(files) == 0 {
		return conclude("The first control plane has its CAs. Kubespray's cluster.yml does the rest.")
	}
	if refusal := cluster.checkIsNew(goal); refusal != nil {
		return Round{}, refusal
	}
	return j.round(stance{
		phase: seedPhase, does: "have the outside signer sign the new cluster's CAs", extent: filesAlone,
		place: func(node Node) []Placement { return map[string][]Placement{first[0].Name(): files}[node.Name()] },
	})
}
