package audit

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"
)

// browser is one tab of headless Chromium.
type browser struct {
	t   *testing.T
	tab context.Context

	mu               sync.Mutex
	errors, requests []string // of the open page
}

func newBrowser(t *testing.T) *browser {
	program, err := exec.LookPath("chromium")
	if err != nil && os.Getenv("REQUIRE_HOSTS") == "" {
		t.Skip("NOT RUN: chromium is not on the PATH")
	}
	require.NoError(t, err)
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(program), chromedp.StartTimeout(5*time.Minute),
		chromedp.DisableGPU, chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true))
	process, stop := chromedp.NewExecAllocator(t.Context(), options...)
	t.Cleanup(stop)

	b := &browser{t: t}
	b.tab, stop = chromedp.NewContext(process, chromedp.WithListener(b.note))
	t.Cleanup(stop)
	run(b, chromedp.EmulateViewport(1280, 760))
	return b
}

func (b *browser) note(event any) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch event := event.(type) {
	case *runtime.EventExceptionThrown:
		b.errors = append(b.errors, encode(event, ""))
	case *log.EventEntryAdded:
		b.errors = append(b.errors, event.Entry.Text)
	case *network.EventRequestWillBeSent:
		b.requests = append(b.requests, event.Request.URL)
	}
}

// seen is what the open page has got wrong and asked for.
func (b *browser) seen() (errors, requests []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.errors), slices.Clone(b.requests)
}

func run[T any](b *browser, action chromedp.Action[T]) T {
	b.t.Helper()
	value, err := chromedp.Run(b.tab, action)
	require.NoError(b.t, err)
	return value
}

func (b *browser) open(t *testing.T, page string) {
	file := filepath.Join(t.TempDir(), "report.html")
	require.NoError(t, os.WriteFile(file, []byte(page), 0o600))
	b.mu.Lock()
	b.t, b.errors, b.requests = t, nil, nil
	b.mu.Unlock()
	run(b, chromedp.Navigate("file://"+file))
}

// texts is what the reader sees of each element.
func (b *browser) texts(selector string) []string {
	const script = "[...document.querySelectorAll(%q)].filter(e => e.checkVisibility()).map(e => e.innerText)"
	return run(b, chromedp.Evaluate[[]string](fmt.Sprintf(script, selector)))
}

func (b *browser) count(selector string) int {
	return run(b, chromedp.Evaluate[int](fmt.Sprintf("document.querySelectorAll(%q).length", selector)))
}

// click fails at once where the element is missing. chromedp.Click would wait for it.
func (b *browser) click(selector string) {
	run(b, chromedp.Evaluate[chromedp.Void](fmt.Sprintf("document.querySelector(%q).click()", selector)))
}

func (b *browser) set(field, value string) {
	run(b, chromedp.SetValue(chromedp.CSS("[name="+field+"]"), value))
}

func (b *browser) screenshot(file string) {
	require.NoError(b.t, os.WriteFile(file, run(b, chromedp.CaptureScreenshot()), 0o644))
}
