package plan

import (
	"slices"

	"clustercerts/internal/finding"
	"clustercerts/internal/rules"
)

// AskedFile is touched by the handlers that stand in for Kubespray's. It is in memory, since a boot is a restart too.
const AskedFile = "/run/clustercerts-kubespray-asked"

// AskingFlags name the API server's settings after whose change Kubespray wants it restarted.
var AskingFlags = []string{"admission-control-config-file", "audit-policy-file", "audit-webhook-config-file", "tracing-config-file"}

// askedRestarts is the round that restarts the API servers which are older than Kubespray's request, or than a setting
// for which it would have asked. It judges no certificate.
//
// The servers that do not work go first, and must come back. They may have died of these very settings.
func askedRestarts(cluster Cluster) Round {
	round := Round{Plan: Plan{Hosts: map[string]Verdict{}}, now: cluster.Now()}
	round.ControlPlanes = rules.Filter(cluster.Nodes, Node.isControlPlane)
	round.Targets = rules.Filter(round.ControlPlanes, func(n Node) bool { return n.Observed != nil && !n.OutsideLimit })
	var down, up []Turn
	for _, node := range round.Targets {
		process, restart := node.Observed.Components[APIServer], Restart{Component: APIServer}
		if process.Serving = nil; process.PID != 0 {
			restart.Reasons, _ = CheckProcess(APIServer, process, node.Observed.Asked, node.Observed.Now)
		}
		for _, reason := range restart.Reasons {
			restart.Files = append(restart.Files, reason.Path)
		}
		turn := Turn{Host: node.Name(), Component: APIServer}
		if restart.Recover = process.Fault != ""; restart.Recover {
			restart.Reasons, down = append(restart.Reasons, finding.New(finding.OutOfService, APIServer, "%s", process.Fault)), append(down, turn)
		} else if len(restart.Files) > 0 {
			up = append(up, turn)
		} else {
			continue
		}
		round.Hosts[node.Name()], round.Pending = Verdict{Restarts: []Restart{restart}}, round.Pending || len(restart.Files) > 0
	}
	round.Turns, round.NewPods = slices.Concat(down, up), true
	return round
}
