package steps_test

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"clustercerts/internal/ansible"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/kubetest"
	mt "clustercerts/internal/moduletest"
	"clustercerts/internal/rules"
	"clustercerts/internal/signer"
	"clustercerts/modules/round"
	"clustercerts/modules/steps"
)

func TestMain(m *testing.M) { mt.Main(m) }

// Each case is one form of credential: two files, a kubeconfig, the kubelet's one file behind a link, and root's copy.
func TestInterruptedAtAnyStepTheNextRunFinishes(t *testing.T) {
	for name, test := range map[string]struct {
		changes []string
		damage  string
	}{
		"renewal":              {changes: []string{kubeplan.APIServerCert}},
		"new key":              {changes: []string{kubeplan.APIServerCert}, damage: "kubernetes/ssl/apiserver.key"},
		"kubeconfig and copy":  {changes: []string{kubeplan.AdminConf, string(kubeplan.RepairContexts)}},
		"kubelet's lost login": {changes: []string{kubeplan.KubeletConf}, damage: "kubernetes/kubelet.conf"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			mt.InterruptEveryStep(t, func(t *testing.T) (func(mt.Runner), func()) {
				h := kubetest.NewHost(t)
				h.Converge()
				h.Write("config", h.Read("kubernetes/admin.conf"))
				if test.damage != "" {
					h.Write(test.damage, "damaged")
				}
				before := secrets(h)
				h.Force = true
				work := h.Plan()
				work.Changes = rules.Filter(work.Changes, func(c kubeplan.Change) bool {
					return slices.Contains(test.changes, c.Name+string(c.Does))
				})
				require.Len(t, work.Changes, len(test.changes))
				return func(run mt.Runner) { play(h, work, run) }, func() {
					h.Force = false
					h.Converge()
					for file, content := range before {
						require.Contains(t, append(mt.Backups(t, h.Path(file)), []byte(h.Read(file))), []byte(content), "the old %s is lost", file)
					}
					require.Equal(t, before["kubernetes/ssl/ca.key"], h.Read("kubernetes/ssl/ca.key"))
				}
			})
		})
	}
}

func secrets(h *kubetest.Host) map[string]string {
	files := map[string]string{}
	for _, name := range []string{"ssl/ca.key", "ssl/apiserver.crt", "ssl/apiserver.key", "admin.conf", "kubelet.conf"} {
		files["kubernetes/"+name] = h.Read("kubernetes/" + name)
	}
	return files
}

func play(h *kubetest.Host, work kubeplan.Work, run mt.Runner) {
	args := mt.Args{"work": ansible.Pack(round.Work{Kube: &work, Waits: true})}
	reply := run(steps.Apply, args)
	var asked struct {
		Request ansible.Packed[signer.Request]
	}
	if reply.Failed || json.Unmarshal([]byte(reply.Raw), &asked) != nil {
		return
	}
	signed, _ := h.Batch(work).Sign(map[string]signer.Request{"cp1": asked.Request.Value})
	run(steps.Apply, args.With(mt.Args{"deliveries": []any{ansible.Pack(signed.Deliveries["cp1"])}}))
}
