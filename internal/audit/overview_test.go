package audit

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	kubeplan "clustercerts/internal/kube/plan"
)

func readBack(t *testing.T, r Report, cluster string) Report {
	read, err := ReadReport([]byte(r.Named(cluster).JSON()))
	require.NoError(t, err)
	return read
}

func withoutCluster(metrics string) string {
	return regexp.MustCompile(`\{cluster="\w+"\}|cluster="\w+",`).ReplaceAllString(metrics, "")
}

// The files in testdata are those that each release wrote for one made-up control plane.
func TestReportsOfEarlierReleasesGiveTheirOwnMetrics(t *testing.T) {
	for _, commit := range []string{"a3cecbc", "f123b73"} {
		data, err := os.ReadFile("testdata/" + commit + ".json")
		require.NoError(t, err)
		report, err := ReadReport(data)
		require.NoError(t, err)
		metrics, err := os.ReadFile("testdata/" + commit + ".prom")
		require.NoError(t, err)

		overview := Combine([]Report{report.Named(commit)}, now, day)

		assert.Equal(t, strings.ReplaceAll(string(metrics), `embedded_key="user",`, ""), withoutCluster(overview.Metrics()),
			"only a kubeconfig's name for its login was not in the JSON")
		assert.Equal(t, Ending{commit, "apiserver", kubeDir + "/apiserver.crt", []string{"cp1"}, timestamp(now.Add(9 * day)), 9},
			overview.NextToEnd[0])
	}
}

func TestTheMetricsOfManyClustersAreOneValidFile(t *testing.T) {
	alike, odd := troubled(t, 5).report(), hostileFleet(t).report().Named(hostile)
	metrics := Combine([]Report{readBack(t, alike, "a"), readBack(t, alike, "b"), readBack(t, odd, hostile)}, now, day).Metrics()

	promtool(t, metrics, "check", "metrics")
	lines := map[string]bool{}
	for line := range strings.Lines(metrics) {
		require.False(t, lines[line], "it repeats: %s", line)
		require.Regexp(t, `^(# |\w+\{cluster=")`, line)
		lines[line] = true
	}
	for line := range strings.Lines(alike.Named("a").Metrics() + alike.Named("b").Metrics() + odd.Metrics()) {
		require.True(t, lines[line], "it lacks: %s", line)
	}
}

func TestNamesAreReadBackFromTheirText(t *testing.T) {
	const name = `CN=\#a\,O=b\\\+c\x1b\ ,OU=unit,O=one+O=two\\`
	assert.Equal(t, `#a,O=b\+c\x1b `, attribute(name, "CN"))
	assert.Equal(t, `one,two\`, attribute(name, "O"))
}

func TestAnOldAuditIsNotGreen(t *testing.T) {
	f := newFleet(t, 1)
	f.seen["w1"].Kube.Credentials[kubeplan.KubeletCert] = f.selfSigned("w1", 200*day)
	healthy := readBack(t, f.report(), "a")
	require.Equal(t, OK, healthy.Verdict)
	for _, c := range []struct {
		age, staleAfter time.Duration
		severity        Severity
		doubt           string
	}{
		{day, 2 * day, OK, ""},
		{3 * day, 2 * day, Warning, "too old"},
		{-day, 2 * day, Warning, "in the future"},
		{201 * day, year, Warning, "kubelet.crt on w1 has ended since"},
		{301 * day, year, Critical, "on cp2 has ended since"},
	} {
		overview := Combine([]Report{healthy}, now.Add(c.age), c.staleAfter)
		standing := overview.Clusters[0]
		assert.Equal(t, c.severity, overview.Verdict, c.doubt)
		assert.Contains(t, strings.Join(standing.Doubts, ""), c.doubt)
		assert.Equal(t, int64(c.age.Seconds()), standing.AgeSeconds)
		assert.GreaterOrEqual(t, standing.NextToEnd.DaysLeft, int64(0))
	}
}

// estate is an operator's clusters, a day after most of their audits.
func estate(t *testing.T, size int) Overview {
	var reports []Report
	for i := range size {
		f := newFleet(t, 1+i%4)
		switch {
		case i%17 == 16:
			f = troubled(t, 5)
		case i%9 == 8:
			f.seen["cp2"].Kube.Credentials[kubeplan.AdminConf] = f.credential(kubeplan.AdminConf, "cp2", time.Duration(15+i)*day)
		}
		report := readBack(t, f.report(), fmt.Sprintf("%s-%02d", []string{"prod-eu", "staging", "edge"}[i%3], i))
		if i == 5 {
			report.Time = timestamp(now.Add(-40 * day))
		}
		reports = append(reports, report)
	}
	return Combine(reports, now.Add(day), 2*day)
}

func TestTheOverviewInChromium(t *testing.T) {
	b := newBrowser(t)
	page := func(name string, overview Overview, check func(*testing.T)) {
		t.Run(name, func(t *testing.T) {
			b.open(t, overview.HTML())
			if *screenshots != "" {
				b.screenshot(filepath.Join(*screenshots, name+".png"))
			}
			_, requests := b.seen()
			assert.Len(t, requests, 1, "the page must load nothing else")
			assert.True(t, run(b, chromedp.Evaluate[bool]("document.documentElement.scrollWidth <= innerWidth")))
			check(t)
			errors, _ := b.seen()
			assert.Empty(t, errors)
		})
	}
	follow := func(link, to string) {
		b.click(link)
		run(b, chromedp.WaitVisible(chromedp.CSS(to)))
	}

	page("1-cluster", estate(t, 1), func(t *testing.T) {
		assert.Equal(t, []string{"OK 1 cluster"}, b.texts("h1"))
		assert.Equal(t, []string{"ok", "prod-eu-00", "nothing needs doing on 6 hosts", "298", "24 hours ago 2030-06-01 12:00 UTC"},
			b.texts("#clusters td"))
	})
	page("50-clusters", estate(t, 50), func(t *testing.T) {
		assert.Equal(t, []string{"CRITICAL 50 clusters: 2 critical, 6 warning, 42 ok"}, b.texts("h1"))
		names := b.texts("#clusters a")
		assert.Len(t, names, 50)
		assert.Equal(t, []string{"prod-eu-33", "staging-16", "edge-08"}, names[:3])
		assert.Equal(t, "edge-05", names[7])
		assert.Equal(t, []string{"the audit is too old to rely on; run audit.yml"}, b.texts(".doubt"))
		assert.Equal(t, []string{"8", "2030-06-10", "prod-eu-33", "apiserver", kubeDir + "/apiserver.crt", "cp1"},
			b.texts("#endings tr:first-child td"))
		b.click("#more-endings")
		assert.Len(t, b.texts("#endings tr"), 50)

		follow("#clusters tr:nth-child(2) a", "#one")
		assert.Equal(t, []string{"staging-16"}, b.texts("#cluster"))
		assert.Equal(t, "/etc/kubernetes/ssl/apiserver.crt", b.texts(".row .path")[0])
		follow("#back a", "#all")
		assert.Len(t, b.texts("#clusters a"), 50)
	})
	data, err := os.ReadFile("testdata/a3cecbc.json")
	require.NoError(t, err)
	first, err := ReadReport(data)
	require.NoError(t, err)
	page("odd-name-and-old-report", Combine([]Report{first.Named(hostile + "&%+#")}, now, day), func(t *testing.T) {
		follow("#clusters a", "#one")
		assert.Equal(t, []string{spelled + "&%+#"}, b.texts("#cluster"))
		assert.Equal(t, 2, b.count("img, script"))
	})
}
