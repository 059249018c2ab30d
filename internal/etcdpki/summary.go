package etcdpki

import (
	"fmt"
	"slices"
	"strings"
)

// Summary is the round in sentences, cut short for a large fleet.
func (p Plan) Summary() []string {
	const shown = 40
	var reasons []string
	for _, order := range p.Orders {
		for _, reason := range Reasons(order.Changes) {
			reasons = append(reasons, order.Host.Name+": "+reason.String())
		}
	}
	if len(reasons) > shown {
		reasons = append(reasons[:shown], fmt.Sprintf("... and %d more, on %d hosts in all", len(reasons)-shown, len(p.Orders)))
	}
	for _, restart := range slices.Concat(p.Revivals, p.Restarts) {
		if len(restart.Predicted) > 0 {
			reasons = append(reasons, fmt.Sprintf("%s: restart %s: %s", restart.Host.Name, restart.Service, restart.Predicted[0]))
		}
	}
	var servers []string
	for _, host := range p.APIServers {
		servers = append(servers, host.Name)
	}
	if servers != nil {
		reasons = append(reasons, strings.Join(servers, ", ")+": restart kube-apiserver, which reads etcd's CA only at start")
	}
	if len(p.Rounds) > 1 {
		reasons = slices.Concat(reasons, []string{"The whole job, as rehearsed:"}, p.Rounds)
	}
	return slices.Concat([]string{}, p.Outline, reasons)
}
