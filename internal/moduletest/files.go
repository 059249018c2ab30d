package moduletest

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/stretchr/testify/require"
)

// Read returns a file's content.
func Read(t require.TestingT, path string) []byte {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return data
}

// Write joins the parts in a file, as an operator would: in place, and with any directories above it.
func Write(t require.TestingT, path string, parts ...[]byte) {
	var data []byte
	for _, part := range parts {
		data = append(data, part...)
	}
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, data, 0o640))
}

// Tree describes everything below root, so that two results are equal only if nothing was touched.
func Tree(t require.TestingT, root string) map[string]string {
	tree := map[string]string{}
	require.NoError(t, filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		content, _ := os.Readlink(path)
		if info.Mode().IsRegular() {
			content = fmt.Sprintf("%.8x", sha256.Sum256(Read(t, path)))
		}
		stat := info.Sys().(*syscall.Stat_t)
		tree[strings.TrimPrefix(path, root)] = fmt.Sprintln(info.Mode(), stat.Uid, stat.Gid, stat.Ino, info.ModTime().UnixNano(), content)
		return nil
	}))
	return tree
}

// Files lists a directory without the backups.
func Files(t require.TestingT, dir string) []string {
	entries, err := os.ReadDir(dir)
	if !os.IsNotExist(err) {
		require.NoError(t, err)
	}
	var names []string
	for _, entry := range entries {
		if entry.Name() != ".clustercerts-backup" {
			names = append(names, entry.Name())
		}
	}
	return names
}

// Backups returns the content of each backup of a file, oldest first.
func Backups(t require.TestingT, path string) [][]byte {
	paths, err := filepath.Glob(filepath.Join(filepath.Dir(path), ".clustercerts-backup", filepath.Base(path)+"@*"))
	require.NoError(t, err)
	var contents [][]byte
	for _, path := range paths {
		contents = append(contents, Read(t, path))
	}
	return contents
}

// Shell runs a script in dir, and returns its output.
func Shell(t require.TestingT, dir, script string) string {
	var stderr strings.Builder
	command := exec.Command("sh", "-ec", script)
	command.Dir, command.Stderr = dir, &stderr
	output, err := command.Output()
	require.NoError(t, err, "%s\n%s%s", script, output, &stderr)
	return strings.TrimSpace(string(output))
}
