package live

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"clustercerts/internal/files/certstore"
	"clustercerts/internal/pki"
	"clustercerts/internal/service"
	"clustercerts/internal/state"
)

const (
	// SnapshotDir is the directory under the backup prefix. Kubespray prunes etcd-*, so it leaves this one alone.
	SnapshotDir = "clustercerts-snapshots"
	// SnapshotsKept is how many of each service's snapshots stay.
	SnapshotsKept = 3
)

// snapshotOnce takes the roll's snapshot. Members that restart in parallel agree
// on who takes it through a lease named after the CA file that they are loading.
func (r Roll) snapshotOnce(ctx context.Context, turn *Turn, process state.EtcdProcess, outcome *Outcome) (done func()) {
	done = func() {}
	if r.BackupPrefix == "" {
		return done
	}
	shared, mark := turn != nil && !r.Serial, snapshotMark|uint64(crc32.ChecksumIEEE(process.Client.CA.Certs.PEM()))
	if !shared || !turn.exists(ctx, mark) {
		var err error
		if outcome.Snapshot, err = r.snapshot(ctx, process); err != nil {
			// With no mark, the next member tries: this one may be a learner, or short of space.
			outcome.warn("no snapshot of %s was taken before the restart: %v", r.Config.Service, err)
			return done
		}
	}
	if !shared {
		return done
	}
	_ = turn.grant(ctx, mark)
	_, stop := turn.hold(ctx, mark)
	return func() {
		stop()
		_, _ = turn.renew(ctx, mark)
	}
}

// snapshotSource is a member that etcdctl can reach, this one if possible: it would retry any other until the timeout.
func snapshotSource(process state.EtcdProcess) (url string, source state.Member) {
	own, url := process.Cluster.Own(), "https://"+process.Client.Address
	if own.Problem == "" && len(state.URLHosts([]string{url}).Without(pki.NamesOf(process.Client.Served.Leaf()))) == 0 {
		return url, own
	}
	for _, member := range process.Cluster.Members {
		if member.ID != own.ID && member.Problem == "" && !member.IsLearner {
			return member.ClientURLs[0], member
		}
	}
	return "", own
}

func (r Roll) snapshot(ctx context.Context, process state.EtcdProcess) (string, error) {
	endpoint, source := snapshotSource(process)
	if endpoint == "" {
		return "", errors.New("no member can be reached with the files on disk")
	}
	etcdctl, err := exec.LookPath(r.Etcdctl)
	if err != nil {
		if etcdctl, err = exec.LookPath("etcdctl"); err != nil {
			return "", fmt.Errorf("%s is not installed", cmp.Or(r.Etcdctl, "etcdctl"))
		}
	}
	dir := filepath.Join(r.BackupPrefix, SnapshotDir)
	store, err := certstore.Open(dir, certstore.Self)
	if err != nil {
		return "", err
	}
	defer store.Close()
	// The disk may be etcd's own, and must not be filled.
	var disk syscall.Statfs_t
	if err := syscall.Statfs(dir, &disk); err == nil && float64(disk.Bavail)*float64(disk.Bsize) < 2*float64(source.DatabaseSize) {
		return "", fmt.Errorf("%s has less than twice the database's size free", dir)
	}

	ctx, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	config := r.Config
	path := store.Path(config.Service + "@" + time.Now().UTC().Format("20060102T150405.000Z") + ".db")
	// A bare environment, because etcdctl refuses a flag that a variable also sets, and would use a proxy.
	_, err = service.Run(ctx, nil, "env", "-i", "ETCDCTL_API=3", etcdctl, "--endpoints="+endpoint,
		"--cacert="+config.client.caFile, "--cert="+cmp.Or(config.Settings["ETCDCTL_CERT"], config.peer.certFile, config.client.certFile),
		"--key="+cmp.Or(config.Settings["ETCDCTL_KEY"], config.peer.keyFile, config.client.keyFile), "snapshot", "save", path)
	if err == nil {
		err = os.Chmod(path, 0o600)
	}
	if err = errors.Join(err, prune(store, dir, config.Service)); err != nil {
		return "", err
	}
	return path, nil
}

func prune(store *certstore.Store, dir, service string) error {
	names, err := certstore.List(dir)
	kept := 0
	for _, name := range slices.Backward(names) {
		if !strings.HasPrefix(name, service+"@") {
			continue
		}
		if strings.HasSuffix(name, ".db") && kept < SnapshotsKept {
			kept++
			continue
		}
		err = errors.Join(err, store.Discard(name))
	}
	return err
}
