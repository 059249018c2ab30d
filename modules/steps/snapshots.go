package steps

import (
	"time"

	"clustercerts/internal/ansible"
	etcdlive "clustercerts/internal/etcd/live"
	"clustercerts/internal/report/outcome"
)

type snapshotsArgs struct {
	Host         string    `json:"host" validate:"required"`
	Before       time.Time `json:"before" validate:"required"`
	BackupPrefix string    `json:"backup_prefix" default:"/var/backups" validate:"abspath"`
	ConfigDir    string    `json:"kube_config_dir" default:"/etc/kubernetes" validate:"abspath"`
}

// checkSnapshots names the copies of etcd's data that the old encryption key still opens.
func checkSnapshots(task *ansible.Task, args snapshotsArgs) (map[string][]string, error) {
	found := etcdlive.Snapshots(args.BackupPrefix, args.ConfigDir, args.Before)
	for _, path := range found {
		task.Outcome.StillWorks = append(task.Outcome.StillWorks, outcome.Remnant{Kind: outcome.Snapshot, Name: args.Host + ":" + path})
	}
	return map[string][]string{"snapshots": found}, nil
}
