package kuberoll

import (
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/kube"
	"clustercerts/internal/kubefiles"
	"clustercerts/internal/kubepki"
	"clustercerts/internal/observe"
)

// checkFit refuses to restart a program into files with which it would not work. In check mode those have yet to be repaired.
func (r restart) checkFit(running bool) error {
	if r.CheckMode && r.WillChange {
		return nil
	}
	name := r.component.Name
	seen, err := observe.KubeFiles(r.Paths, name)
	if err != nil {
		return err
	}
	if faults := seen.Unfit(name, time.Now()); len(faults) > 0 {
		return finding.Refuse(finding.WouldNotStart, "run renew.yml, or put that file back",
			"refusing to restart %s, which would not start and work: %s", name, faults[0])
	}
	if !running || r.Recover {
		return nil
	}
	// While this host's API server is down, no login can be tried, and none is of use to the old process.
	server := kube.Component{Name: kubepki.APIServer, Paths: r.Paths}
	err = kube.Await(r.patience(peerTime), func() error {
		if err := kubefiles.TryBeforeRestart(seen, name, r.Paths); err != nil && (!server.Installed() || server.Ready() == nil) {
			return err
		}
		return nil
	})
	if err != nil {
		return finding.Refuse(finding.WouldNotStart, "correct that file, or bring its server back; then run again",
			"refusing to restart %s, which would not work: %v", name, err)
	}
	return nil
}

func (r restart) kubeletCanStart() bool {
	seen, err := observe.KubeFiles(r.Paths, kubepki.Kubelet)
	return err == nil && len(seen.Unfit(kubepki.Kubelet, time.Now())) == 0
}
