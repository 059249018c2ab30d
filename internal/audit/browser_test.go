package audit

import (
	"bufio"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// browser drives headless Chromium through the DevTools protocol, over a pair of pipes.
type browser struct {
	t       *testing.T
	in      *os.File
	out     *bufio.Reader
	session string
	calls   int
	events  []event
}

type event struct {
	ID            int
	Method        string
	Params        json.RawMessage
	Result, Error json.RawMessage
}

func newBrowser(t *testing.T) *browser {
	program, err := exec.LookPath("chromium")
	if err != nil && os.Getenv("REQUIRE_HOSTS") == "" {
		t.Skip("NOT RUN: chromium is not on the PATH")
	}
	require.NoError(t, err)
	theirIn, in, err := os.Pipe()
	require.NoError(t, err)
	out, theirOut, err := os.Pipe()
	require.NoError(t, err)
	profile, err := os.MkdirTemp("", "chromium")
	require.NoError(t, err)
	command := exec.Command(program, "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--hide-scrollbars", "--remote-debugging-pipe", "--user-data-dir="+profile)
	if os.Geteuid() == 0 {
		command.Args = append(command.Args, "--no-sandbox")
	}
	command.ExtraFiles, command.SysProcAttr = []*os.File{theirIn, theirOut}, &syscall.SysProcAttr{Setpgid: true}
	require.NoError(t, command.Start())
	_, _ = theirIn.Close(), theirOut.Close()
	t.Cleanup(func() {
		_ = syscall.Kill(-command.Process.Pid, syscall.SIGKILL)
		_, _ = command.Wait(), os.RemoveAll(profile)
	})
	require.NoError(t, out.SetReadDeadline(time.Now().Add(10*time.Minute)))

	b := &browser{t: t, in: in, out: bufio.NewReader(out)}
	var target struct{ TargetID, SessionID string }
	b.call("Target.createTarget", map[string]any{"url": "about:blank"}, &target)
	b.call("Target.attachToTarget", map[string]any{"targetId": target.TargetID, "flatten": true}, &target)
	b.session = target.SessionID
	for _, domain := range []string{"Page", "Runtime", "Log", "Network"} {
		b.call(domain+".enable", nil, nil)
	}
	b.call("Emulation.setDeviceMetricsOverride", map[string]any{"width": 1280, "height": 760, "deviceScaleFactor": 1, "mobile": false}, nil)
	return b
}

func (b *browser) next() event {
	line, err := b.out.ReadBytes(0)
	require.NoError(b.t, err)
	var e event
	require.NoError(b.t, json.Unmarshal(line[:len(line)-1], &e))
	b.events = append(b.events, e)
	return e
}

func (b *browser) call(method string, params map[string]any, result any) {
	b.calls++
	request := map[string]any{"id": b.calls, "method": method, "params": params}
	if b.session != "" {
		request["sessionId"] = b.session
	}
	_, err := b.in.WriteString(encode(request, "") + "\x00")
	require.NoError(b.t, err)
	reply := b.next()
	for reply.ID != b.calls {
		reply = b.next()
	}
	require.Empty(b.t, string(reply.Error))
	if result != nil {
		require.NoError(b.t, json.Unmarshal(reply.Result, result))
	}
}

func (b *browser) seen(methods ...string) (params []string) {
	for _, e := range b.events {
		for _, method := range methods {
			if e.Method == method {
				params = append(params, string(e.Params))
			}
		}
	}
	return params
}

func (b *browser) open(t *testing.T, page string) {
	file := filepath.Join(t.TempDir(), "report.html")
	require.NoError(t, os.WriteFile(file, []byte(page), 0o600))
	b.t, b.events = t, nil
	b.call("Page.navigate", map[string]any{"url": "file://" + file}, nil)
	for b.seen("Page.loadEventFired") == nil {
		b.next()
	}
}

func (b *browser) eval(script string, value any) {
	var reply struct {
		Result           struct{ Value json.RawMessage }
		ExceptionDetails json.RawMessage
	}
	b.call("Runtime.evaluate", map[string]any{"expression": script, "returnByValue": true}, &reply)
	require.Empty(b.t, string(reply.ExceptionDetails))
	if value != nil {
		require.NoError(b.t, json.Unmarshal(reply.Result.Value, value))
	}
}

func query(selector string) string { return "document.querySelector(" + encode(selector, "") + ")" }

// texts is what the reader sees of each element.
func (b *browser) texts(selector string) (texts []string) {
	b.eval("[...document.querySelectorAll("+encode(selector, "")+")].filter(e => e.checkVisibility()).map(e => e.innerText)", &texts)
	return texts
}

func (b *browser) click(selector string) { b.eval(query(selector)+".click()", nil) }

func (b *browser) set(field, value string) {
	b.eval("{ const e = "+query("[name="+field+"]")+"; e.value = "+encode(value, "")+"; e.dispatchEvent(new Event('input', {bubbles: true})) }", nil)
}

func (b *browser) screenshot(file string) {
	var shot struct{ Data []byte }
	b.call("Page.captureScreenshot", nil, &shot)
	require.NoError(b.t, os.WriteFile(file, shot.Data, 0o644))
}
