package live

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"clustercerts/internal/finding"
	"clustercerts/internal/state"
)

// scrubTime bounds the wait for the roll's lock, and the work on one member.
const scrubTime = 15 * time.Minute

// Scrub rids every member's database of earlier revisions, and proves it: judge sees each value below dir of which a new snapshot
// has a trace, in free pages too. A member that is being defragmented serves nobody, so each has a turn, as in a roll.
func (c Client) Scrub(ctx context.Context, dir string, judge func(path, value []byte) error) error {
	a, endpoints := c.connect(), slices.Clone(c.Endpoints)
	defer a.clients.CloseIdleConnections()
	turn, err := leases{api: a, endpoints: c.Endpoints}.acquireRoll(ctx, false, scrubTime)
	if err != nil {
		return finding.Refuse(finding.LockUnavailable, "wait for the other run to end, or repair etcd",
			"refusing to defragment etcd: its lock cannot be had: %v", err)
	}
	defer turn.End(ctx)
	cluster, err := a.wholeCluster(ctx, endpoints)
	if err == nil {
		err = a.compact(ctx, endpoints, dir)
	}
	if err != nil {
		return err
	}
	// The leader goes last, so that the pause costs at most one election.
	members := slices.Clone(cluster.Members)
	if i := slices.IndexFunc(members, func(m state.Member) bool { return m.ID == cluster.Leader() }); i >= 0 {
		members = append(slices.Delete(members, i, i+1), cluster.Members[i])
	}
	for _, member := range members {
		// A member compacts in the background, and the first try may come before its end.
		for try := 0; try == 0 || try < 3 && errors.Is(err, errOldValue); try++ {
			time.Sleep(time.Duration(try) * callTimeout)
			if _, err = a.wholeCluster(ctx, endpoints); err == nil {
				err = a.scrubMember(turn.held, member, dir, judge)
			}
		}
		if err != nil {
			return fmt.Errorf("%s: %w", member.Name, err)
		}
	}
	return nil
}

var errOldValue = errors.New("its new snapshot still has an old value")

// wholeCluster waits for every member to be well. Each must be scrubbed, and then none is missed when another pauses.
func (a *api) wholeCluster(ctx context.Context, endpoints []string) (cluster state.Membership, err error) {
	const list, id, name, clientURLs, isLearner = 2, 1, 2, 4, 5
	for deadline := time.Now().Add(6 * callTimeout); ; time.Sleep(5 * pollEvery) {
		reply, unlisted := a.ask(ctx, endpoints, "Cluster/MemberList", nil)
		cluster, err = state.Membership{}, unlisted
		for _, encoded := range reply.bytes[list] {
			fields, _ := decode(encoded)
			member := state.Member{ID: fields.numbers[id], Name: string(bytes.Join(fields.bytes[name], nil))}
			for _, url := range fields.bytes[clientURLs] {
				member.ClientURLs = append(member.ClientURLs, string(url))
			}
			if cluster.Members = append(cluster.Members, member); fields.numbers[isLearner] != 0 {
				err = fmt.Errorf("%s is a learner, and cannot be defragmented", member.Name)
			}
		}
		if err == nil {
			cluster.Committed = a.statuses(ctx, &cluster, func(state.Member) bool { return true })
			time.Sleep(pollEvery) // Under writes, a healthy member is always a moment behind.
			a.statuses(ctx, &cluster, func(m state.Member) bool { return m.Applied < cluster.Committed })
		}
		for _, member := range cluster.Members {
			if ailment := cluster.Ailment(member); err == nil && (ailment != "" || member.Corrupt) {
				err = errors.New(member.Name + " " + cmp.Or(ailment, "reports a CORRUPT alarm"))
			}
		}
		if err == nil {
			return cluster, nil
		} else if time.Now().After(deadline) {
			return cluster, finding.Refuse(finding.QuorumAtRisk, "bring every member back or remove it, and run again",
				"refusing to defragment etcd: %v", err)
		}
	}
}

func (a *api) compact(ctx context.Context, endpoints []string, dir string) error {
	reply, err := a.ask(ctx, endpoints, "KV/Range", encodeText(dir))
	if err != nil {
		return err
	}
	const physical = 1
	ctx, cancel := context.WithTimeout(ctx, scrubTime)
	defer cancel()
	err = a.stream(ctx, endpoints[0], "KV/Compact", encodeNumbers(revisionOf(reply), physical), func(message) error { return nil })
	if err != nil && !strings.Contains(err.Error(), "has been compacted") {
		return fmt.Errorf("cannot compact etcd: %w\nhint: run again", err)
	}
	return nil
}

func (a *api) scrubMember(ctx context.Context, member state.Member, dir string, judge func(path, value []byte) error) error {
	ctx, cancel := context.WithTimeout(ctx, scrubTime)
	defer cancel()
	endpoint := member.ClientURLs[0]
	if err := a.stream(ctx, endpoint, "Maintenance/Defragment", nil, func(message) error { return nil }); err != nil {
		return fmt.Errorf("it cannot be defragmented: %w\nhint: see its log and free space; with RBAC, the API server needs root", err)
	}
	snapshot, writer := io.Pipe()
	defer snapshot.Close()
	go func() {
		const blob = 3
		writer.CloseWithError(a.stream(ctx, endpoint, "Maintenance/Snapshot", nil, func(part message) error {
			_, err := writer.Write(bytes.Join(part.bytes[blob], nil))
			return err
		}))
	}()
	return EachTrace(snapshot, dir, func(path, value []byte) error {
		if err := judge(path, value); err != nil {
			return fmt.Errorf("%w: %w", errOldValue, err)
		}
		return nil
	})
}

// EachTrace visits whatever in a database's bytes is a revision of a path below dir, as someone would who had a copy.
func EachTrace(database io.Reader, dir string, visit func(path, value []byte) error) error {
	const header = 3 // The tag and the length that come before a path.
	var path, value []byte
	scanner := bufio.NewScanner(database)
	scanner.Buffer(make([]byte, 1<<20), 2*maxPage)
	scanner.Split(func(data []byte, atEnd bool) (int, []byte, error) {
		for from := 0; ; {
			i := bytes.Index(data[from:], []byte(dir))
			if i < 0 {
				return max(0, len(data)-len(dir)-header), nil, nil
			}
			from += i + 1
			for start := max(0, from-1-header); start < from-2; start++ {
				var size int
				switch path, value, size = parseRevision(data[start:], from-1-start); {
				case size > 0:
					return start + size, path, nil
				case size < 0 && !atEnd:
					return start, nil, nil
				}
			}
		}
	})
	for scanner.Scan() {
		if err := visit(path, value); err != nil {
			return err
		}
	}
	return scanner.Err()
}

// parseRevision reads a KeyValue whose path begins at the offset. Its size is 0 for anything else, and -1 if the data end too soon.
func parseRevision(data []byte, offset int) (path, value []byte, size int) {
	// The tags of the path, two revisions, the version and the value.
	for _, tag := range []byte{0x0a, 0x10, 0x18, 0x20, 0x2a} {
		if size >= len(data) {
			return nil, nil, -1
		}
		number, width := protowire.ConsumeVarint(data[size+1:])
		hasBytes := tag&7 == byte(protowire.BytesType)
		switch {
		case data[size] != tag:
			return nil, nil, 0
		case width < 0 && len(data)-size <= 10:
			return nil, nil, -1
		case width < 0, size == 0 && 1+width != offset, hasBytes && number > maxPage:
			return nil, nil, 0
		}
		if size += 1 + width; hasBytes {
			if size += int(number); size > len(data) { //nolint:gosec // At most maxPage.
				return nil, nil, -1
			}
			path, value = value, data[size-int(number):size] //nolint:gosec // The same.
		}
	}
	return path, value, size
}

// Snapshots lists the copies of etcd's data on this host that were made before a time: ours, Kubespray's and kubeadm's.
func Snapshots(backupPrefix, kubeConfigDir string, before time.Time) (found []string) {
	for _, pattern := range []string{
		filepath.Join(backupPrefix, SnapshotDir, "*.db"), filepath.Join(backupPrefix, "etcd-*"),
		filepath.Join(kubeConfigDir, "tmp", "kubeadm-backup-etcd-*"),
	} {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			if info, err := os.Stat(path); err == nil && info.ModTime().Before(before) {
				found = append(found, path)
			}
		}
	}
	return found
}
