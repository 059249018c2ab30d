package audit

import (
	"flag"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"clustercerts/internal/report/history"
)

var screenshots = flag.String("screenshots", "", "a directory in which to save pictures of the page")

func TestThePageInChromium(t *testing.T) {
	b := newBrowser(t)
	page := func(name string, report Report, check func(*testing.T)) {
		t.Run(name, func(t *testing.T) {
			b.open(t, report.HTML())
			if *screenshots != "" {
				b.screenshot(filepath.Join(*screenshots, name+".png"))
			}
			assert.Equal(t, []string{strings.Replace(report.Headline(), ":", "", 1)}, b.texts("h1"))
			check(t)
			errors, requests := b.seen()
			assert.Empty(t, errors)
			assert.Len(t, requests, 1, "the page must load nothing else")
		})
	}
	column := func(n string) []string { return slices.Compact(b.texts(".row td:nth-child(" + n + ")")) }

	page("healthy", newFleet(t, 1).report(), func(t *testing.T) {
		assert.Equal(t, []string{"e1", "e2", "e3", "cp1", "cp2", "w1"}, b.texts("#hosts .ok"))
		b.set("severity", "critical")
		assert.Equal(t, []string{"No file matches."}, b.texts("#rows tr"))
	})
	page("6-hosts", troubled(t, 1).report(), func(t *testing.T) {
		assert.Equal(t, []string{"critical", "warning", "info", "ok"}, column("1"))
		assert.Equal(t, "apiserver", b.texts(".lane > button")[0])
		assert.Equal(t, []string{"1"}, b.texts(".dot.critical"))
		b.set("host", "cp2")
		assert.Equal(t, []string{"cp2"}, column("2"))
		b.set("severity", "warning")
		assert.Equal(t, []string{"/etc/kubernetes/scheduler.conf"}, column("3"))
		b.click(".row")
		assert.Contains(t, b.texts(".details dd"), "CN=system:kube-scheduler")
		b.click(".dot.critical")
		assert.Equal(t, []string{"cp1", "cp2"}, column("2"))
	})
	page("history", withHistory(newFleet(t, 1)).report(), func(t *testing.T) {
		assert.Equal(t, []string{"cp2", "cp1"}, b.texts(".event td:nth-child(2)"))
		b.set("host", "cp1")
		assert.Equal(t, []string{"/etc/kubernetes/admin.conf", "0A → 0B"}, b.texts(".event code"))
		assert.Equal(t, []string{"the timer"}, b.texts(".event td:nth-child(5)"))
	})
	page("500-hosts", troubled(t, 495).report(), func(t *testing.T) {
		assert.Len(t, b.texts("#hosts button"), 500)
		assert.Len(t, b.texts(".row"), 100)
		b.click("#more-rows")
		assert.Len(t, b.texts(".row"), 400)
		b.set("severity", "critical")
		assert.Equal(t, []string{"cp1", "w77", "w227", "w377"}, column("2"))
		b.click("#hosts .absent")
		assert.Contains(t, column("4")[0], "Connection timed out")
	})
	page("hostile", hostileFleet(t).report(), func(t *testing.T) {
		b.set("text", "onerror expired")
		b.click(".row")
		assert.Equal(t, []string{etcdDir + "/" + spelled}, column("3"))
		assert.Contains(t, strings.Join(b.texts(".details dd"), ""), "onerror=alert(1)")
		assert.Equal(t, 2, b.count("img, script"))
	})
}

func withHistory(f *fleet) *fleet {
	at := time.Date(2030, 4, 1, 3, 0, 0, 0, time.UTC)
	f.seen["cp1"].History = []history.Entry{{
		Time: at, Action: history.Replaced, What: "/etc/kubernetes/admin.conf", OldSerial: "0A", NewSerial: "0B",
		Why: "renewal_due: it ends on 2030-07-30 03:00:00 UTC", By: "the timer",
	}}
	f.seen["cp2"].History = []history.Entry{{
		Time: at.Add(time.Hour), Action: history.Restarted, What: "kube-scheduler",
		Why: "files_newer: kube-scheduler started before this change", By: "alice@laptop (renew.yml)",
	}}
	return f
}
