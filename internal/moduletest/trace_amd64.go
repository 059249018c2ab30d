package moduletest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"clustercerts/internal/ansible"
)

const canTrace = true

var writeCalls = map[uint64]string{
	unix.SYS_OPENAT: "create", unix.SYS_WRITE: "write", unix.SYS_FSYNC: "fsync", unix.SYS_MKDIRAT: "mkdir",
	unix.SYS_RENAMEAT: "rename", unix.SYS_RENAMEAT2: "rename", unix.SYS_LINKAT: "link", unix.SYS_SYMLINKAT: "symlink",
	unix.SYS_UNLINKAT: "unlink", unix.SYS_FCHOWN: "chown", unix.SYS_FCHOWNAT: "chown",
	unix.SYS_FCHMOD: "chmod", unix.SYS_FCHMODAT: "chmod", unix.SYS_FSETXATTR: "setxattr",
}

// trace runs the binary as its child under ptrace, lists its write steps, and
// inflicts the fault at one of them. strace would count each thread's calls
// apart, and Go moves between threads.
func trace(t *testing.T, module ansible.Module, args Args, fault Fault, at int) (Reply, []string) {
	dir := t.TempDir()
	Write(t, filepath.Join(dir, "args"), args.JSON(module))
	output, err := os.Create(filepath.Join(dir, "output"))
	require.NoError(t, err)
	defer output.Close()
	command := exec.Command(Binary(), filepath.Join(dir, "args"))
	command.Stdout, command.Stderr, command.SysProcAttr = output, output, &syscall.SysProcAttr{Ptrace: true, Setpgid: true}

	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	require.NoError(t, command.Start(), "this test needs ptrace")
	pid := command.Process.Pid
	defer func() { _ = command.Process.Release() }()

	var steps []string
	for first := true; ; first = false {
		var status unix.WaitStatus
		thread, err := unix.Wait4(-pid, &status, unix.WALL, nil)
		if err == unix.EINTR { //nolint:errorlint // A bare errno.
			continue
		}
		require.NoError(t, err)
		if first {
			require.NoError(t, unix.PtraceSetOptions(pid, unix.PTRACE_O_TRACESYSGOOD|unix.PTRACE_O_TRACECLONE|unix.PTRACE_O_EXITKILL))
		}
		signal := status.StopSignal()
		switch {
		case !status.Stopped() && thread == pid:
			return parse(Read(t, output.Name())), steps
		case !status.Stopped():
			continue
		case signal == unix.SIGTRAP|0x80:
			signal = 0
			var regs unix.PtraceRegs
			if step := writeStep(thread, &regs); step != "" {
				since := len(steps) - at
				steps = append(steps, step)
				if fault == Killed && since == 0 {
					require.NoError(t, unix.Kill(pid, unix.SIGKILL))
					continue
				}
				// The kernel skips the call numbered -1, and leaves the result as it is set here.
				if errno := fault.errno(step, since); errno != 0 {
					regs.Orig_rax, regs.Rax = ^uint64(0), -uint64(errno)
					require.NoError(t, unix.PtraceSetRegs(thread, &regs))
				}
			}
		case signal == unix.SIGTRAP, signal == unix.SIGSTOP:
			signal = 0
		}
		_ = unix.PtraceSyscall(thread, int(signal)) // The thread may have ended with its process.
	}
}

// writeStep names the call that the thread is about to make, if it changes a file.
func writeStep(thread int, regs *unix.PtraceRegs) string {
	if unix.PtraceGetRegs(thread, regs) != nil || -regs.Rax != uint64(unix.ENOSYS) {
		return ""
	}
	step := writeCalls[regs.Orig_rax]
	switch {
	case step == "create" && regs.Rdx&(unix.O_CREAT|unix.O_WRONLY|unix.O_RDWR) == 0:
		return ""
	case step == "unlink" && regs.Rdx&unix.AT_REMOVEDIR != 0:
		return "" // os.Remove's second attempt.
	case step == "write":
		if target, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", thread, regs.Rdi)); regs.Rdi <= 2 || !strings.HasPrefix(target, "/") {
			return ""
		}
	}
	return step
}
