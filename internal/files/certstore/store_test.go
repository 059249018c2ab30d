package certstore_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"clustercerts/internal/files/certstore"
	mt "clustercerts/internal/moduletest"
)

func open(t *testing.T, dir string) *certstore.Store {
	store, err := certstore.Open(dir, certstore.Self)
	require.NoError(t, err)
	t.Cleanup(store.Close)
	return store
}

func TestNoNameLeadsOutOfTheDirectory(t *testing.T) {
	root := t.TempDir()
	store := open(t, filepath.Join(root, "ssl"))
	for _, name := range []string{"../a", root + "/b"} {
		require.NoError(t, store.Write(name, nil, 0o600))
	}
	require.Error(t, store.Write("..", nil, 0o600))
	assert.Equal(t, []string{"ssl"}, mt.Files(t, root))
	assert.Equal(t, []string{"a", "b"}, mt.Files(t, root+"/ssl"))
}

func TestAReplacedFileKeepsItsSELinuxLabel(t *testing.T) {
	const label = "system_u:object_r:etc_t:s0\x00"
	store := open(t, t.TempDir())
	mt.Write(t, store.Path("key.pem"))
	if err := unix.Setxattr(store.Path("key.pem"), "security.selinux", []byte(label), 0); err != nil {
		t.Skip("NOT RUN: this user or file system cannot set a label:", err)
	}
	require.NoError(t, store.StageKey("key.pem", []byte("new"), 0o600))
	require.NoError(t, store.CommitKey("key.pem"))
	kept := make([]byte, 100)
	size, err := unix.Getxattr(store.Path("key.pem"), "security.selinux", kept)
	require.NoError(t, err)
	assert.Equal(t, label, string(kept[:size]))
}

func TestBackupsNeverGoThroughALink(t *testing.T) {
	store, elsewhere := open(t, t.TempDir()), t.TempDir()
	mt.Write(t, store.Path("key.pem"), []byte("old"))
	require.NoError(t, os.Symlink(elsewhere, store.Path(certstore.BackupDir)))
	require.ErrorContains(t, store.Write("key.pem", nil, 0o600), "is not a directory")
	assert.Empty(t, mt.Files(t, elsewhere))
	assert.Equal(t, "old", string(mt.Read(t, store.Path("key.pem"))))
}
