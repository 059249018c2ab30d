package etcdround_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"clustercerts/internal/ansible"
	mt "clustercerts/internal/moduletest"
)

func TestAPlayInterruptedAtAnyStepIsFinishedByTheNext(t *testing.T) {
	t.Run("creating the CA", func(t *testing.T) {
		t.Parallel()
		mt.InterruptEveryStep(t, func(t *testing.T) (func(mt.Runner), func()) {
			f := newFleet(t, groups{"etcd": {"e1"}})
			// The leaves have a test of their own.
			onlyThePlan := func(run mt.Runner) {
				f.play(func(module ansible.Module, args mt.Args) mt.Reply {
					if module.Name != "certs_plan" {
						return mt.Reply{Failed: true}
					}
					return run(module, args)
				}, nil)
			}
			return onlyThePlan, func() {
				created, _ := os.ReadFile(f.dir("e1") + "/ca.pem")
				f.converge()
				require.Equal(t, "admin-e1 ca member-e1", f.layout()["e1"])
				if created != nil {
					assert.Equal(t, created, f.read("e1", "ca.pem"))
				}
			}
		})
	})
	t.Run("sharing the CA", func(t *testing.T) {
		t.Parallel()
		mt.InterruptEveryStep(t, func(t *testing.T) (func(mt.Runner), func()) {
			f, ca := newFleet(t, groups{"etcd": {"192.0.2.1", "192.0.2.2"}}), mt.NewCA()
			for _, host := range f.hosts() {
				ca.Leaf("member").Save(t, f.dir(host), "member-"+host)
				ca.Leaf("admin").Save(t, f.dir(host), "admin-"+host)
			}
			ca.Save(t, f.dir("192.0.2.1"), "ca")
			return func(run mt.Runner) { f.play(run, nil) }, func() {
				f.converge()
				f.requireCA(ca)
				require.Equal(t, "admin-192.0.2.2 ca member-192.0.2.2", f.layout()["192.0.2.2"])
			}
		})
	})
	t.Run("a new key behind aliases and plugin links", func(t *testing.T) {
		t.Parallel()
		mt.InterruptEveryStep(t, func(t *testing.T) (func(mt.Runner), func()) {
			f, ca := newFleet(t, groups{"etcd": {"192.0.2.1"}, "kube_control_plane": {"a", "b"}}), mt.NewCA()
			f.limit, f.vars["force_etcd_cert_refresh"] = []string{"a"}, true
			ca.Save(t, f.dir("192.0.2.1"), "ca")
			f.write("a/ssl/ca.pem", ca.PEM())
			ca.Leaf("node-a").Save(t, f.dir("a"), "node-a")
			f.write("a/ssl/node-b.pem", ca.Leaf("node-b").PEM())
			f.linkPlugin("a", "cilium", 0o644)
			return func(run mt.Runner) { f.play(run, nil) }, func() {
				delete(f.vars, "force_etcd_cert_refresh")
				f.converge()
				require.Equal(t, "ca.pem node-a node-b", f.layout()["a"])
				f.requirePluginFollows("a", "cilium")
			}
		})
	})
}
