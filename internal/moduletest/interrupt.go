package moduletest

import (
	"fmt"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"clustercerts/internal/ansible"
)

// Runner runs one task.
type Runner func(ansible.Module, Args) Reply

// Fault is what befalls a system call that changes a file.
type Fault string

// A full or read-only disk stays so for the rest of the task.
const (
	Killed   Fault = "SIGKILL"
	IOError  Fault = "EIO"
	DiskFull Fault = "ENOSPC"
	ReadOnly Fault = "EROFS"
)

func needsSpace(step string) bool {
	return slices.Contains([]string{"create", "write", "mkdir", "link", "symlink", "rename", "fsync"}, step)
}

// errno is the outcome of a step that comes this many steps after the fault began.
func (f Fault) errno(step string, since int) syscall.Errno {
	switch {
	case since == 0 && f == IOError:
		return syscall.EIO
	case since == 0 && f == DiskFull, since > 0 && f == DiskFull && needsSpace(step):
		return syscall.ENOSPC
	case since >= 0 && f == ReadOnly:
		return syscall.EROFS
	default:
		return 0
	}
}

// Scenario prepares a fresh start. It returns a job of one or more tasks, which
// ends at the first that fails, and a check of what is left afterwards.
type Scenario func(t *testing.T) (job func(Runner), check func())

// InterruptEveryStep traces the job on the real binary to list its write steps,
// and then runs the scenario once for each step and fault.
func InterruptEveryStep(t *testing.T, scenario Scenario) {
	if !canTrace {
		t.Skip("NOT RUN: interrupting system calls is implemented for amd64 only")
	}
	var tasks [][]string
	job, check := scenario(t)
	job(func(module ansible.Module, args Args) Reply {
		reply, steps := trace(t, module, args, "", -1)
		tasks = append(tasks, steps)
		return reply.OK(t)
	})
	check()
	require.Contains(t, slices.Concat(tasks...), "rename")

	faults := []Fault{Killed, IOError, DiskFull, ReadOnly}
	if testing.Short() {
		t.Log("NOT RUN: failed writes, which make test-all adds to the kills")
		faults = faults[:1]
	}
	for task, steps := range tasks {
		for step, name := range steps {
			for _, fault := range faults {
				if fault == DiskFull && !needsSpace(name) || fault == ReadOnly && step > 0 {
					continue
				}
				t.Run(fmt.Sprintf("task %d step %d %s %s", task, step, name, fault), func(t *testing.T) {
					job, check := scenario(t)
					count := -1
					job(func(module ansible.Module, args Args) Reply {
						if count++; count != task {
							return Run(module, args)
						}
						reply, seen := trace(t, module, args, fault, step)
						require.Greater(t, len(seen), step, "the fault was never reached: %s", reply.Raw)
						require.True(t, fault == Killed || reply.Raw != "", "a failed write must still give JSON: %s", reply.Msg)
						// Only the removal of a temporary file may fail in silence.
						require.True(t, reply.Failed || name == "unlink", "the fault went unreported: %s", reply.Raw)
						return reply
					})
					check()
				})
			}
		}
	}
}
