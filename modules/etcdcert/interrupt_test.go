package etcdcert_test

import (
	"bytes"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	mt "clustercerts/internal/moduletest"
	"clustercerts/modules/etcdcert"
)

func TestInterruptedAtAnyStepTheNextRunFinishes(t *testing.T) {
	for name, test := range map[string]struct {
		exists, keepsKey bool
		args             mt.Args
	}{
		"first issue":     {},
		"renewal":         {exists: true, keepsKey: true, args: mt.Args{"names": "new.example"}},
		"forced new keys": {exists: true, args: mt.Args{"force": true}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			mt.InterruptEveryStep(t, func(t *testing.T) (func(mt.Runner), func()) {
				h, args := member(t), test.args.With(mt.Args{"kinds": "member"})
				old := h.ca.Leaf("member-e1")
				if test.exists {
					old.Save(t, h.dir, "member-e1")
				}
				return func(run mt.Runner) { run(etcdcert.Module, h.args(args)) }, func() {
					if test.keepsKey {
						mt.Usable(t, h.dir, "member-e1")
					}
					h.converge(args, mt.Args{"force": false})
					now := mt.Usable(t, h.dir, "member-e1")
					require.Equal(t, []string{"ca-key.pem", "ca.pem", "member-e1-key.pem", "member-e1.pem"}, mt.Files(t, h.dir))
					assert.Equal(t, h.ca.KeyPEM(), h.read("ca-key.pem"))
					for name, content := range map[string][]byte{"member-e1.pem": old.PEM(), "member-e1-key.pem": old.KeyPEM()} {
						if test.exists {
							assert.Contains(t, append(mt.Backups(t, h.file(name)), h.read(name)), content, "the old %s is lost", name)
						}
						info, err := os.Stat(h.file(name))
						require.NoError(t, err)
						assert.Equal(t, os.FileMode(0o640), info.Mode())
					}
					assert.True(t, !test.keepsKey || bytes.Equal(old.KeyPEM(), now.KeyPEM()), "the key was replaced")
				}
			})
		})
	}
}
