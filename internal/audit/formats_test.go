package audit

import (
	"encoding/json"
	"os/exec"
	"strings"
	"testing"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	etcdplan "clustercerts/internal/etcd/plan"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/pki"
	"clustercerts/internal/report/history"
)

const (
	hostile = "</script><img src=x onerror=alert(1)>\"'\\ @DATA@ \x1b[2J\r\n\x00\u202e\u2028"
	spelled = `</script><img src=x onerror=alert(1)>"'\ @DATA@ \x1b[2J\r\n\x00\u202e\u2028`
)

// hostileFleet has that text wherever a host can put text.
func hostileFleet(t *testing.T) *fleet {
	f := newFleet(t, 1)
	identity := pki.Identity{CommonName: hostile, Organization: []string{hostile}}
	f.dir("w1").Leaves[etcdplan.NodeCert] = f.issue(f.newCA(hostile, year), identity, -day, etcdDir+"/"+hostile, etcdDir+"/key")
	f.seen["w1"].Problems = []string{hostile + "\nhint: " + hostile}
	f.seen["e1"].Etcd.Processes[0].Service = hostile
	f.seen["e2"].History = []history.Entry{{Action: hostile, What: hostile, OldSerial: hostile, NewSerial: hostile, Why: hostile, By: hostile}}
	return f
}

func promtool(t *testing.T, stdin string, args ...string) {
	dir, err := exec.Command("../../scripts/tool.sh", "promtool").Output()
	require.NoError(t, err)
	command := exec.Command(strings.TrimSpace(string(dir))+"/promtool", args...)
	command.Stdin = strings.NewReader(stdin)
	output, err := command.CombinedOutput()
	require.NoError(t, err, string(output))
}

func TestHostileTextStaysPlainInEveryFormat(t *testing.T) {
	report := hostileFleet(t).report()
	for _, text := range []string{report.JSON(), report.HTML(), report.Metrics(), report.Table(), strings.Join(report.Summary(), "\n")} {
		assert.Contains(t, text, "onerror")
		assert.Equal(t, -1, strings.IndexFunc(text, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }))
	}
	var decoded Report
	require.NoError(t, json.Unmarshal([]byte(report.JSON()), &decoded))
	assert.Equal(t, etcdDir+"/"+spelled, decoded.Hosts[5].Files[1].Path)
	assert.NotContains(t, report.HTML(), "<img")
	assert.Contains(t, report.Metrics(), `subject_CN="</script><img src=x onerror=alert(1)>\"'\\ @DATA@ \\x1b[2J\\r\\n\\x00\\u202e\\u2028"`)
	promtool(t, report.Metrics(), "check", "metrics")
	assert.Equal(t, `é\xff`, plain("é\xff"))
}

func TestMetrics(t *testing.T) {
	f := troubled(t, 5)
	f.dir("e1").CA.Cert.Certs = pki.Certs{f.etcdCA.Cert, f.etcdCA.Cert}
	f.seen["e2"].Etcd.Processes[0].Client.Problem = "timeout"
	metrics := f.report().Metrics()
	promtool(t, metrics, "check", "metrics")

	values := map[string]string{}
	for line := range strings.Lines(metrics) {
		cut := strings.LastIndex(line, " ")
		require.True(t, line[0] == '#' || values[line[:cut]] == "", "the series repeats: %s", line)
		values[line[:cut]] = strings.TrimSpace(line[cut:])
	}
	cert := f.seen["w4"].Kube.Credentials[kubeplan.KubeletCert].Leaf()
	series := `{host="w4",kind="kubelet self-signed",filename="kubelet.crt",filepath="/var/lib/kubelet/pki/kubelet.crt",serial_number="` +
		cert.SerialNumber.String() + `",subject_CN="w4@1",issuer_CN="w4-ca@1"}`
	assert.Equal(t, "1", values["x509_cert_expired"+series])
	assert.Equal(t, "1901707200", values["x509_cert_not_after"+series])
	assert.Equal(t, "1", values[`clustercerts_drift{host="cp2",process="kube-scheduler"}`])
	assert.Equal(t, "1", values[`clustercerts_drift_unknown{host="e2",process="etcd"}`])
	assert.NotContains(t, values, `clustercerts_drift{host="e2",process="etcd"}`)
}

func TestTheAlertRulesFire(t *testing.T) {
	promtool(t, "", "check", "rules", "../../docs/alerts.yml")
	promtool(t, "", "test", "rules", "testdata/alerts_test.yml")
}

func TestTheSummaryStaysShortFor500Hosts(t *testing.T) {
	summary := troubled(t, 495).report().Summary()
	assert.Equal(t, "CRITICAL: 4 critical findings and 56 warnings on 60 of 500 hosts", summary[0])
	assert.Equal(t, "[critical] renewal_due on cp1", summary[1])
	assert.Contains(t, summary, "[critical] host_absent on w77, w227, w377")
	assert.Less(t, len(summary), 25)
	for _, line := range summary {
		assert.Less(t, len(line), 170)
	}
}
