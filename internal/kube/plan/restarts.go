package plan

import (
	"slices"

	"clustercerts/internal/rules"
)

// Turn is one restart on one control plane.
type Turn struct {
	Host      string `json:"host" doc:"The control plane."`
	Component string `json:"component" doc:"What to restart there, if it still has to be."`
}

// Turns puts the control planes' restarts in order. The kubelets come first, because they start the rest again.
// Then each host has its turn, beginning with those whose API server is down, since the others' restarts need it back.
func (p Plan) Turns(targets []Node) []Turn {
	var kubelets, down, up []Turn
	for _, node := range rules.Filter(targets, Node.isControlPlane) {
		for _, restart := range p.Hosts[node.Name()].Restarts {
			switch turn := (Turn{Host: node.Name(), Component: restart.Component}); {
			case restart.Component == Kubelet:
				kubelets = append(kubelets, turn)
			case node.Observed.Components[APIServer].PID == 0:
				down = append(down, turn)
			default:
				up = append(up, turn)
			}
		}
	}
	return slices.Concat(kubelets, down, up)
}

// KubeletWaves numbers, from 1, the groups of workers whose kubelets restart together. A failure stops the later ones.
// A wave is at most half of those that have gone before, so a fault that they all share costs one, and 5,000 take 22 waves.
// It also has no more than half of the nodes of any of the services, since a kubelet's restart makes its pods unready for a moment.
func (p Plan) KubeletWaves(targets []Node, services [][]string) (waves map[string]int, count int) {
	waiting := rules.Filter(targets, func(node Node) bool {
		return !node.isControlPlane() && slices.ContainsFunc(p.Hosts[node.Name()].Restarts,
			func(r Restart) bool { return r.Component == Kubelet })
	})
	servedBy := map[string][]int{}
	for i, nodes := range services {
		for _, name := range nodes {
			servedBy[name] = append(servedBy[name], i)
		}
	}
	for waves = map[string]int{}; len(waiting) > 0; {
		count++
		room, taken := max(1, len(waves)/2), map[int]int{}
		isSpent := func(service int) bool { return taken[service] >= max(1, len(services[service])/2) }
		waiting = slices.DeleteFunc(waiting, func(node Node) bool {
			if room == 0 || slices.ContainsFunc(servedBy[node.NodeName()], isSpent) {
				return false
			}
			for _, service := range servedBy[node.NodeName()] {
				taken[service]++
			}
			waves[node.Name()], room = count, room-1
			return true
		})
	}
	return waves, count
}
