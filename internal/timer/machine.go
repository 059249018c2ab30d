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
	shown, _ := command("systemctl", "show", "--property=ActiveState,LoadState,UnitFileState,NeedDaemonReload", "--", name)
	is := map[string]bool{}
	for _, line := range strings.Fields(shown) {
		is[line] = true
	}
	return unitState{
		active:  is["ActiveState=active"] || is["ActiveState=activating"],
		enabled: is["LoadState=loaded"] && (is["UnitFileState=enabled"] || is["UnitFileState=enabled-runtime"]),
		masked:  is["LoadState=masked"], failed: is["ActiveState=failed"], outdated: is["NeedDaemonReload=yes"],
	}
}
