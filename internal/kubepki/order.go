package kubepki

import (
	"slices"
)

// Turns lists the control planes with a static pod to restart or to check.
// One whose API server is down comes first, since the others' restarts need it back.
func (p Plan) Turns(targets []Node) []string {
	down, up := []string{}, []string{}
	for _, node := range targets {
		switch {
		case !slices.ContainsFunc(p.Hosts[node.Name()].Restarts, func(r Restart) bool { return r.Component != Kubelet }):
		case node.Observed.Components[APIServer].PID == 0:
			down = append(down, node.Name())
		default:
			up = append(up, node.Name())
		}
	}
	return append(down, up...)
}

// KubeletWaves numbers, from 1, the groups of hosts whose kubelets restart together. A failure stops the later ones.
// Control planes go alone. A wave of workers is at most half of those that have gone before, so a fault
// that they all share costs one, and 5,000 take 22 waves. The two kinds of host are counted apart.
func (p Plan) KubeletWaves(targets []Node) (waves map[string]int, controlPlanes, workers int) {
	waves = map[string]int{}
	done, room := 0, 0
	for _, node := range targets {
		switch {
		case !slices.ContainsFunc(p.Hosts[node.Name()].Restarts, func(r Restart) bool { return r.Component == Kubelet }):
		case node.Variables.IsControlPlane():
			controlPlanes++
			waves[node.Name()] = controlPlanes
		default:
			if room == 0 {
				workers, room = workers+1, max(1, done/2)
			}
			waves[node.Name()], done, room = workers, done+1, room-1
		}
	}
	return waves, controlPlanes, workers
}
