// Package moduletest runs modules as Ansible does, JSON in and JSON out, and
// makes and judges their files with tools that are not ours.
package moduletest

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"clustercerts/internal/ansible"
)

// Args are a task's options.
type Args map[string]any

// Check and Diff are what Ansible adds under --check and --diff.
var (
	Check = Args{"_ansible_check_mode": true}
	Diff  = Args{"_ansible_diff": true}
)

// With returns a copy with further options.
func (a Args) With(others ...Args) Args {
	merged := Args{}
	for _, args := range append([]Args{a}, others...) {
		maps.Copy(merged, args)
	}
	return merged
}

// JSON is the file that Ansible would hand to the module.
func (a Args) JSON(module ansible.Module) []byte {
	encoded, err := json.Marshal(a.With(Args{"_ansible_module_name": "clustercerts.kubespray." + module.Name, "of": module.Of}))
	if err != nil {
		panic(err)
	}
	return encoded
}

// Reply is what a playbook would register. It shares no type with the modules, so a renamed field fails a test.
type Reply struct {
	Raw string `json:"-"`

	Changed, Failed bool
	Msg, Refusal    string
	Warnings        []string
	Reasons         []struct{ Code, Path, Message string }
	Diff            []struct{ Before, After string }

	Request      string
	Deliveries   map[string]string
	Certificates map[string]struct {
		SerialBefore string `json:"serial_before"`
		SerialAfter  string `json:"serial_after"`
		Reasons      []string
	}

	State, Snapshot string
	Restarted       bool
	ServedSerial    string `json:"served_serial"`
	PIDAfter        int    `json:"pid_after"`

	Report         string
	Batches        map[string]string
	Pending, Again bool
	Summary        []string
	Orders         map[string]string `json:"work"`
	Checks         map[string]string
	First, Phase   string
	Connected      int

	Outside, CA, Undone string
	Clients             []struct {
		Name, Work, Check string
		Asks              bool
	}
}

// Codes lists the reasons' codes.
func (r Reply) Codes() []string {
	var codes []string
	for _, reason := range r.Reasons {
		codes = append(codes, reason.Code)
	}
	return codes
}

// Warned joins the warnings.
func (r Reply) Warned() string { return strings.Join(r.Warnings, "\n") }

// OK ends the test unless the task succeeded.
func (r Reply) OK(t require.TestingT) Reply {
	if helper, ok := t.(testing.TB); ok {
		helper.Helper()
	}
	require.False(t, r.Failed, r.Msg)
	return r
}

// Refused ends the test unless the task failed with this code, and gave a way out.
func (r Reply) Refused(t testing.TB, code string) Reply {
	t.Helper()
	require.True(t, r.Failed, r.Raw)
	require.Equal(t, code, r.Refusal, r.Msg)
	require.Contains(t, r.Msg, "\nhint: ")
	return r
}

// parse fails any reply that shows a private key, so that every test guards against that.
func parse(output []byte) Reply {
	reply := Reply{Raw: string(output)}
	if err := json.Unmarshal(output, &reply); err != nil {
		return Reply{Failed: true, Msg: fmt.Sprintf("no JSON (%v): %s", err, output)}
	}
	if ShowsKey(output) {
		return Reply{Failed: true, Msg: "the reply shows a private key"}
	}
	return reply
}

// Run runs a module within the test's process.
func Run(module ansible.Module, args Args) Reply {
	var output bytes.Buffer
	ansible.Serve([]ansible.Module{module}, bytes.NewReader(args.JSON(module)), &output)
	return parse(output.Bytes())
}

// Exec runs a module in the real binary, with env added to the environment.
func Exec(module ansible.Module, args Args, env ...string) Reply {
	command := exec.Command(Binary(), "-")
	command.Env = append(os.Environ(), env...)
	return ExecCommand(command, module, args)
}

// ExecCommand is Exec for a command that reads the arguments on its standard input.
func ExecCommand(command *exec.Cmd, module ansible.Module, args Args) Reply {
	command.Stdin = bytes.NewReader(args.JSON(module))
	output, _ := command.CombinedOutput()
	return parse(output)
}

var binaryDir string

// Binary builds the product on first use, with the flags of scripts/build.sh. The package's TestMain must be Main.
var Binary = sync.OnceValue(func() string {
	path := filepath.Join(binaryDir, "clustercerts")
	build := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-tags=validator_novalidatefn", "-ldflags=-s -w",
		"-o", path, "clustercerts/modules")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		panic(fmt.Sprintf("%v: %s", err, output))
	}
	return path
})

// Main runs a package's tests and removes the binary. The tests mostly wait, so more run at once than there are cores.
func Main(m *testing.M) {
	var err error
	if binaryDir, err = os.MkdirTemp("", "clustercerts-test"); err != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(binaryDir) }()
	_ = flag.Set("test.parallel", fmt.Sprint(2*runtime.GOMAXPROCS(0)))
	// Property tests repeat exactly, unless the command line gives another -rapid.seed.
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.nofailfile", "true")
	_ = flag.Set("rapid.checks", "50")
	m.Run()
}
