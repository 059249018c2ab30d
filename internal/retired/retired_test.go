package retired

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"clustercerts/internal/files/certstore"
	"clustercerts/internal/job"
	"clustercerts/internal/pki"
)

func TestSpentSecretsLeaveKubeadmsConfiguration(t *testing.T) {
	const oldToken, newToken = "abcdef.0123456789abcdef", "ghijkl.0123456789abcdef"
	const config = "bootstrapTokens:\n- token: %q\n  ttl: 24h\ncertificateKey: %s\n# as it was\n"
	oldKey, newKey := strings.Repeat("aB", 32), strings.Repeat("cd", 32)
	random := fmt.Sprintf(config, "[a-z0-9]{6}.[a-z0-9]{16}", "[0-9a-f]{64}")
	for name, test := range map[string]struct {
		key, token, want string
		variables        []string
	}{
		"the inventory has new ones":  {newKey, newToken, fmt.Sprintf(config, newToken, newKey), nil},
		"the inventory has none":      {"", "", random, nil},
		"the inventory has bad ones":  {newKey + "\nkind: other", "short", random, nil},
		"the inventory keeps the old": {strings.ToLower(oldKey), oldToken, random, []string{"kubeadm_certificate_key", "kubeadm_token"}},
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "kubeadm-config.yaml")
			require.NoError(t, os.WriteFile(path, fmt.Appendf(nil, config, oldToken, oldKey), 0o600))
			joining := Joining{CertificateKey: test.key, Token: test.token, Spent: []string{job.Digest(oldKey), job.Digest(oldToken)}}

			for _, run := range []struct{ checkMode, changes bool }{{true, true}, {false, true}, {false, false}} {
				changed, err := joining.Replace(path, run.checkMode)
				require.NoError(t, err)
				require.Equal(t, run.changes, changed)
			}

			written, _, _ := certstore.Read(path)
			assert.Regexp(t, "^"+test.want+"$", string(written))
			assert.NotRegexp(t, "(?i)"+oldKey+"|"+oldToken, string(written))
			assert.NoDirExists(t, filepath.Join(filepath.Dir(path), certstore.BackupDir))
			assert.Equal(t, test.variables, joining.SpentVariables())
		})
	}
}

func TestOnlyBackupsOfLiveKeysAndOfTheNextCAsGo(t *testing.T) {
	dir := t.TempDir()
	backup := func(name string) string { return filepath.Join(dir, certstore.BackupDir, name) }
	require.NoError(t, os.Mkdir(backup(""), 0o700))
	for _, paths := range [][]string{
		{filepath.Join(dir, "ca-key.pem"), backup("ca-key.pem@2"), backup("other-key.pem@1")},
		{backup("ca-key.pem@1"), backup("ca-next-key.pem@1")},
	} {
		key, err := pki.NewKey(pki.KeySpec{Type: "ecdsa"})
		require.NoError(t, err)
		text, err := pki.EncodeKey(key)
		require.NoError(t, err)
		for _, path := range paths {
			require.NoError(t, os.WriteFile(path, text, 0o600))
		}
	}
	assert.Equal(t, []string{backup("ca-key.pem@2"), backup("ca-next-key.pem@1"), backup("other-key.pem@1")}, LiveBackups(dir))
}

func TestNothingToTryFailsOnlyTheRunThatEndsTheJob(t *testing.T) {
	require.ErrorContains(t, (&Proof{}).try("etcd", nil, nil), "nothing could be tried")
	require.NoError(t, (&Proof{Job: job.Record{Over: true}}).try("etcd", nil, nil))
}
