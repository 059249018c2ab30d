package etcdround_test

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	mt "clustercerts/internal/moduletest"
)

// damages can befall any file. other is another file of the same directory, or one that is gone.
var damages = map[string]func(f *fleet, path, other string){
	"removed":   func(_ *fleet, path, _ string) { _ = os.Remove(path) },
	"empty":     func(_ *fleet, path, _ string) { _ = os.Truncate(path, 0) },
	"cut short": func(_ *fleet, path, _ string) { _ = os.Truncate(path, 120) },
	"open":      func(_ *fleet, path, _ string) { _ = os.Chmod(path, 0o666) },
	"staged": func(_ *fleet, path, _ string) {
		_ = os.Rename(path, filepath.Join(filepath.Dir(path), ".clustercerts-staged-"+filepath.Base(path)))
	},
	"temporary": func(_ *fleet, path, _ string) {
		_ = os.Rename(path, filepath.Join(filepath.Dir(path), ".clustercerts-tmp-x"))
	},
	"replaced": func(_ *fleet, path, other string) { _ = os.Rename(other, path) },
	"a link": func(f *fleet, path, other string) {
		_ = os.Remove(path)
		require.NoError(f.t, os.Symlink(filepath.Base(other), path))
	},
	"moved behind a link": func(f *fleet, path, other string) {
		if path != other && os.Rename(path, other) == nil {
			require.NoError(f.t, os.Symlink(other, path))
		}
	},
	"foreign": func(f *fleet, path, _ string) {
		_ = os.Remove(path)
		if stranger := mt.NewCA().Leaf("x"); strings.HasSuffix(path, "-key.pem") {
			mt.Write(f.t, path, stranger.KeyPEM())
		} else {
			mt.Write(f.t, path, stranger.PEM())
		}
	},
}

func TestACAFileThatIsALinkToALeafsNameSurvivesThatLeafsRepair(t *testing.T) {
	for _, test := range []struct{ host, file, keptAs string }{
		{"b", "ca.pem", "node-b.pem"}, {"b", "ca.pem", "node-b-key.pem"}, {"b", "ca.pem", "node-a.pem"},
		{"a", "ca.pem", "member-a.pem"}, {"a", "ca-key.pem", "member-a.pem"}, {"a", "ca-key.pem", "member-a-key.pem"},
	} {
		t.Run(test.file+" as "+test.keptAs, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t, groups{"etcd": {"a"}, "kube_control_plane": {"a", "b"}})
			f.play(mt.Run, nil).OK(t)
			dir, ca := f.dir(test.host), mt.Load(t, f.dir("a"), "ca")
			damages["moved behind a link"](f, filepath.Join(dir, test.file), filepath.Join(dir, test.keptAs))
			f.converge()
			f.requireCA(ca)
			require.NotEqual(t, ca.KeyPEM(), f.read("a", "member-a-key.pem"), "no leaf has the CA's key")
		})
	}
}

// converge holds the properties: check mode predicts the run, the run succeeds, and a second changes nothing.
func TestFromAnyDamageOneRunConvergesAsCheckModePredicts(t *testing.T) {
	t.Parallel()
	base := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		root, err := os.MkdirTemp(base, "")
		require.NoError(t, err)
		f := &fleet{t: t, root: root, groups: groups{"etcd": {"e", "a"}, "kube_control_plane": {"a", "b"}}, vars: mt.Args{}}
		f.play(mt.Run, nil).OK(t)
		f.linkPlugin("b", "cilium", 0o644)
		ca := mt.Load(t, f.dir("e"), "ca")

		for range rapid.IntRange(0, 6).Draw(t, "damages") {
			host := rapid.SampledFrom([]string{"a", "b"}).Draw(t, "host")
			names := []string{"node-a.pem", "node-a-key.pem", "node-b.pem", "node-b-key.pem", "node-gone.pem", "node-gone-key.pem", "spare.pem"}
			if host == "a" {
				names = append(names, "member-a.pem", "member-a-key.pem", "admin-a.pem", "admin-a-key.pem", "ca-key.pem")
			} else {
				// On a member, another certificate in ca.pem is a disagreement, which is refused.
				names = append(names, "ca.pem")
			}
			file, other := rapid.SampledFrom(names).Draw(t, "file"), rapid.SampledFrom(names).Draw(t, "other")
			damage := rapid.SampledFrom(slices.Sorted(maps.Keys(damages))).Draw(t, "damage")
			damages[damage](f, filepath.Join(f.dir(host), file), filepath.Join(f.dir(host), other))
		}
		f.vars = mt.Args{
			"force_etcd_cert_refresh": rapid.IntRange(0, 3).Draw(t, "force") == 3,
			"etcd_certs_prune":        rapid.Bool().Draw(t, "prune"),
			"etcd_cert_alt_names": rapid.SliceOfN(rapid.SampledFrom([]string{"lb", "LB.", "192.0.2.1", "::1", "0.0.0.0"}), 0, 2).Draw(t,
				"names"),
			"certificates_duration":   rapid.SampledFrom([]int{365, 1, 36500}).Draw(t, "days"),
			"etcd_certs_renew_before": rapid.SampledFrom([]string{"", "1h", "400d"}).Draw(t, "renew"),
		}

		f.converge()
		f.requireCA(ca)
		for host, stems := range map[string]string{"a": "member-a admin-a node-a node-b", "b": "node-a node-b"} {
			for stem := range strings.FieldsSeq(stems) {
				mt.Usable(t, f.dir(host), stem)
			}
			require.NotContains(t, strings.Join(mt.Files(t, f.dir(host)), " "), ".clustercerts-")
		}
		f.requirePluginFollows("b", "cilium")
	})
}
