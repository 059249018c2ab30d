package apply

import (
	"slices"

	"clustercerts/internal/ansible"
	"clustercerts/internal/inventory"
	kubeplan "clustercerts/internal/kube/plan"
)

// Survey is one host's variables and report.
type Survey = ansible.Survey[inventory.Kube, kubeplan.Host]

// Assemble joins the surveys of the play's hosts and of the control planes outside it.
// A certificate that still has one of the serials from before an upgrade is renewed.
func Assemble(inPlay, others []Survey, beforeUpgrade []string) kubeplan.Cluster {
	var cluster kubeplan.Cluster
	serials := map[string]bool{}
	for _, serial := range beforeUpgrade {
		serials[serial] = true
	}
	for i, survey := range slices.Concat(inPlay, others) {
		node := kubeplan.Node{
			Variables: survey.Variables, Observed: survey.Report, Problem: survey.Problem, OutsideLimit: i >= len(inPlay), BeforeUpgrade: serials,
		}
		if node.Variables.Name = inventory.HostName(survey.Host); survey.Report != nil {
			node.Skew = survey.Report.Now.Sub(survey.Received)
		}
		if cluster.Nodes = append(cluster.Nodes, node); survey.Received.After(cluster.Controller) {
			cluster.Controller = survey.Received
		}
	}
	return cluster
}
