package timer

import (
	"context"
	"strings"
	"time"

	"clustercerts/internal/audit"
	"clustercerts/internal/inventory"
	kubeapply "clustercerts/internal/kube/apply"
	kubeplan "clustercerts/internal/kube/plan"
	kuberoll "clustercerts/internal/kube/roll"
	"clustercerts/internal/service"
	"clustercerts/internal/signer"
)

// machine is all of a run that involves Kubernetes' programs, systemd or other hosts. The simulation has its own.
type machine interface {
	paths(vars inventory.Kube) inventory.KubePaths
	look(vars audit.Settings) audit.Observation
	unit(name string) unitState
	askClocks(witnesses []witness) map[string]time.Duration
	findPeers(vars audit.Settings) map[string]string
	lacksQuorum() bool
	install(work kubeplan.Work, delivery signer.Delivery) error
	restart(restart kuberoll.Restart) (kuberoll.Result, error)
	check(check kubeplan.Check) error
}

type thisMachine struct{}

func (thisMachine) paths(vars inventory.Kube) inventory.KubePaths { return vars.Paths() }

func (thisMachine) look(vars audit.Settings) audit.Observation {
	return audit.Gather(context.Background(), vars)
}

func (thisMachine) install(work kubeplan.Work, delivery signer.Delivery) error {
	_, err := kubeapply.Apply(work, delivery)
	return err
}

func (thisMachine) restart(restart kuberoll.Restart) (kuberoll.Result, error) { return restart.Run() }

func (thisMachine) check(check kubeplan.Check) error {
	_, _, err := kubeapply.Check(check)
	return err
}

// unitState is systemd's word on a unit. Where there is no systemd, all of it is false.
type unitState struct{ active, enabled, masked, failed, outdated bool }

func (thisMachine) unit(name string) unitState {
	shown := service.Unit{Name: name}.Show(context.Background(), "ActiveState,LoadState,UnitFileState,NeedDaemonReload")
	return unitState{
		active:  shown["ActiveState"] == "active" || shown["ActiveState"] == "activating",
		enabled: shown["LoadState"] == "loaded" && strings.HasPrefix(shown["UnitFileState"], "enabled"),
		masked:  shown["LoadState"] == "masked", failed: shown["ActiveState"] == "failed", outdated: shown["NeedDaemonReload"] == "yes",
	}
}
