package plan

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"clustercerts/internal/inventory"
	"clustercerts/internal/pki"
	"clustercerts/internal/state"
)

func TestAControlPlaneIsRestoredOnlyByWhatKubernetesHasRetired(t *testing.T) {
	now := time.Now()
	shared := pki.ImagineCA("company", "company", time.Hour, now)
	report := &Report{Kube: KubeTrust{Admits: []pki.CAID{pki.CAIDOf(shared)}}}
	vars := inventory.Etcd{Host: inventory.Host{Name: "cp", Groups: []string{"etcd"}}}
	cluster := Cluster{Groups: inventory.Groups{"etcd": {"cp"}}, Hosts: []Host{{Name: "cp", Vars: vars, InPlay: true, Report: report}}}

	report.Dir.Ledger = state.Ledger{}.Retiring(shared, now)
	assert.Empty(t, cluster.restored(), "etcd has left a CA that Kubernetes still uses")

	report.Dir.Ledger = report.Dir.Ledger.Marked(kubeMark)
	assert.Len(t, cluster.restored(), 1)
}
