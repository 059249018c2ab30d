package steps

import (
	"clustercerts/internal/ansible"
	etcdapply "clustercerts/internal/etcd/apply"
	kubeapply "clustercerts/internal/kube/apply"
	"clustercerts/modules/round"
)

type checkArgs struct {
	Check *ansible.Packed[round.Check] `json:"check" validate:"required"`
}

type checked struct {
	Connected int `json:"connected"`
}

// check closes a round. A server that rejects the host fails it, and one that does not answer draws a warning.
func check(task *ansible.Task, args checkArgs) (result checked, err error) {
	var silent []string
	switch check := args.Check.Value; {
	case task.CheckMode:
	case check.Etcd != nil:
		result.Connected, silent, err = etcdapply.Check(*check.Etcd)
		for _, port := range silent {
			task.Warn("%s could not try its certificates on %s", check.Etcd.Host, port)
		}
	default:
		result.Connected, silent, err = kubeapply.Check(*check.Kube)
		for _, login := range silent {
			task.Warn("could not try %s", login)
		}
	}
	task.Outcome.Connections = result.Connected
	return result, err
}
