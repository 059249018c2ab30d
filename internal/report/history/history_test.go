package history_test

import (
	"encoding/base64"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"clustercerts/internal/files/certstore"
	"clustercerts/internal/finding"
	"clustercerts/internal/moduletest"
	"clustercerts/internal/report/history"
)

func record(t *testing.T, path string, act func()) []history.Entry {
	stop := history.Recorder{Path: path, By: "alice", Why: "a test"}.Start()
	act()
	require.NoError(t, stop())
	entries, err := history.Read(path)
	require.NoError(t, err)
	return entries
}

func TestEveryChangeOfAFileInUseIsRecorded(t *testing.T) {
	dir, path, ca := t.TempDir(), history.Path(t.TempDir()), moduletest.NewCA()
	ca.Save(t, dir, "ca")
	ca.Leaf("a").Save(t, dir, "a")
	old, next := moduletest.Judge(t, dir, "a").Serial, ca.Leaf("a")
	store, err := certstore.Open(dir, certstore.Self)
	require.NoError(t, err)
	defer store.Close()

	var renewed string
	entries := record(t, path, func() {
		require.NoError(t, store.StageKey("a-key.pem", next.KeyPEM(), 0o600))
		done := history.Because(finding.One(finding.RenewalDue, "a.pem", "it ends \x1b[2Jsoon"))
		require.NoError(t, store.WriteWithStagedKey("a.pem", next.PEM(), 0o600, "a-key.pem"))
		done()
		renewed = moduletest.Judge(t, dir, "a").Serial
		require.NoError(t, store.Symlink("b.pem", "a.pem"))
		require.NoError(t, store.Chmod("a-key.pem", 0o400))
		require.NoError(t, store.Remove("b.pem"))
		require.NoError(t, store.Discard("absent.pem"))
		require.Error(t, store.CommitKey("ca-key.pem"))
		history.Restart("etcd", finding.One(finding.CANotLoaded, "port", "it lacks a CA"))
	})

	var lines []string
	for _, entry := range entries {
		lines = append(lines, strings.ReplaceAll(entry.Line(), dir+"/", ""))
	}
	assert.Equal(t, []string{
		"replaced a-key.pem (renewal_due: it ends ?[2Jsoon)",
		"replaced a.pem, serial " + old + " -> " + renewed + " (renewal_due: it ends ?[2Jsoon)",
		"created b.pem, serial " + renewed + " (a test)",
		"mode set a-key.pem (a test)",
		"removed b.pem, serial " + renewed + " (a test)",
		"restarted etcd (ca_not_loaded: it lacks a CA)",
	}, lines)
	assert.Contains(t, history.Text(entries), " UTC  alice, with clustercerts devel\n  replaced ")
	moduletest.RequireNoKey(t, string(moduletest.Read(t, path)), next)
}

func TestTheOldestEntriesGiveWay(t *testing.T) {
	path, count := history.Path(t.TempDir()), 500
	entries := record(t, path, func() {
		for i := range count {
			history.Restart(strings.Repeat("x", 2000)+strconv.Itoa(i), nil)
		}
	})
	assert.LessOrEqual(t, len(moduletest.Read(t, path)), history.MaxSize)
	require.Greater(t, len(entries), 100)
	for i, entry := range entries {
		require.Equal(t, strconv.Itoa(count-len(entries)+i), strings.TrimLeft(entry.What, "x"))
	}
}

func TestALineCutShortCostsOnlyItself(t *testing.T) {
	path := history.Path(t.TempDir())
	moduletest.Write(t, path, []byte(`{"action":"created","what":"a"}`+"\n"+`{"action":"rem`))
	entries := record(t, path, func() { history.Restart("etcd", nil) })
	require.Len(t, entries, 2)
	assert.Equal(t, "etcd", entries[1].What)
}

func TestALinkInItsPlaceIsReportedAndNotFollowed(t *testing.T) {
	dir := t.TempDir()
	moduletest.Write(t, filepath.Join(dir, "other"), []byte("kept"))
	require.NoError(t, os.Symlink("other", filepath.Join(dir, "history")))
	stop := history.Recorder{Path: filepath.Join(dir, "history")}.Start()
	history.Restart("etcd", nil)
	require.ErrorContains(t, stop(), "history is incomplete")
	assert.Equal(t, "kept", string(moduletest.Read(t, filepath.Join(dir, "other"))))
}

func TestAKubeconfigsEntryHasTheLoginThatChangedWhicheverContextIsCurrent(t *testing.T) {
	dir, ca := t.TempDir(), moduletest.NewCA()
	config := func(ours string) []byte {
		user := func(name string) string {
			return "{client-certificate-data: " + base64.StdEncoding.EncodeToString(moduletest.Read(t, filepath.Join(dir, name+".pem"))) + "}"
		}
		return []byte("current-context: theirs\nclusters: [{name: c, cluster: {}}]\n" +
			"contexts: [{name: theirs, context: {cluster: c, user: theirs}}, {name: ours, context: {cluster: c, user: ours}}]\n" +
			"users: [{name: theirs, user: " + user("theirs") + "}, {name: ours, user: " + user(ours) + "}]")
	}
	ca.Save(t, dir, "ca")
	for _, name := range []string{"theirs", "old", "new"} {
		ca.Leaf(name).Save(t, dir, name)
	}
	moduletest.Write(t, filepath.Join(dir, "admin.conf"), config("old"))
	store, err := certstore.Open(dir, certstore.Self)
	require.NoError(t, err)
	defer store.Close()

	entries := record(t, history.Path(t.TempDir()), func() { require.NoError(t, store.Write("admin.conf", config("new"), 0o600)) })

	require.Len(t, entries, 1)
	assert.Equal(t, moduletest.Judge(t, dir, "old").Serial, entries[0].OldSerial)
	assert.Equal(t, moduletest.Judge(t, dir, "new").Serial, entries[0].NewSerial)
}

func TestARotationsRestartIsNoIncident(t *testing.T) {
	path := history.Path(t.TempDir())
	stop := history.Recorder{Path: path, Rotating: true}.Start()
	history.Restart("etcd", finding.One(finding.CANotLoaded, "port", "it lacks a CA"))
	require.NoError(t, stop())
	entries, err := history.Read(path)
	require.NoError(t, err)
	assert.Equal(t, "restarted etcd (rotated: a phase of the rotation changes it)", entries[0].Line())
}
