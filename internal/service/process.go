// Package service finds running processes and restarts units. It reads /proc,
// so it sees a process the same way under systemd, Docker or a kubelet.
package service

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Process is a running program.
type Process struct {
	PID     int
	Started time.Time
	Args    []string
}

// Named returns the live processes of a program.
func Named(program string) []Process { return ByProgram(program)[program] }

// ByProgram is Named for several programs, in one pass over all processes.
func ByProgram(programs ...string) map[string][]Process {
	const commLength = 15
	entries, _ := os.ReadDir("/proc")
	processes := map[string][]Process{}
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		comm := commOf(entry.Name())
		i := slices.IndexFunc(programs, func(program string) bool { return comm == program[:min(len(program), commLength)] })
		if i < 0 {
			continue
		}
		if process, name := inspect(pid); name != "" && name == comm {
			cmdline, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
			process.Args = strings.Split(strings.TrimSuffix(string(cmdline), "\x00"), "\x00")
			// The kernel cuts kube-controller-manager and Calico's kube-controllers to the same name.
			if comm == programs[i] || filepath.Base(process.Args[0]) == programs[i] {
				processes[programs[i]] = append(processes[programs[i]], process)
			}
		}
	}
	return processes
}

// commOf is asked of every process, so it makes three system calls where os.ReadFile makes ten.
func commOf(pid string) string {
	file, err := unix.Open("/proc/"+pid+"/comm", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer func() { _ = unix.Close(file) }()
	var name [64]byte
	size, _ := unix.Read(file, name[:])
	return strings.TrimSuffix(string(name[:max(size, 0)]), "\n")
}

// inspect returns no name for a process that has ended.
func inspect(pid int) (Process, string) {
	const startField, tick = 19, 10 * time.Millisecond
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	open, end := bytes.IndexByte(stat, '('), bytes.LastIndexByte(stat, ')')
	fields := strings.Fields(string(stat[end+1:]))
	if open < 0 || end < open || len(fields) <= startField || fields[0] == "Z" {
		return Process{}, ""
	}
	ticks, err := strconv.ParseInt(fields[startField], 10, 64)
	var uptime unix.Timespec
	if err != nil || unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime) != nil {
		return Process{}, ""
	}
	age := time.Duration(uptime.Nano()) - time.Duration(ticks)*tick
	return Process{PID: pid, Started: time.Now().Round(0).Add(-age)}, string(stat[open+1 : end])
}

// HasEnded reports whether the process has gone since it was found.
func (p Process) HasEnded() bool {
	_, name := inspect(p.PID)
	return name == ""
}

// Environ is the environment that the process started with. Only its owner and root may read it.
func (p Process) Environ() []string {
	data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", p.PID))
	return strings.FieldsFunc(string(data), func(r rune) bool { return r == 0 })
}

// ReadFile reads a path as the process sees it, which may be from within a container.
func (p Process) ReadFile(path string) []byte {
	base := "cwd"
	if filepath.IsAbs(path) {
		base = "root"
	}
	data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s/%s", p.PID, base, path))
	return data
}

// SharesNetwork is false for a process with a network of its own, such as a pod's.
func (p Process) SharesNetwork() bool {
	theirs, _ := os.Readlink(fmt.Sprintf("/proc/%d/ns/net", p.PID))
	ours, _ := os.Readlink("/proc/self/ns/net")
	return theirs == ours
}

// Flags reads a command line's options, written --name=value or --name value.
func Flags(args []string) map[string]string {
	flags := map[string]string{}
	for i, arg := range args {
		if !strings.HasPrefix(arg, "-") {
			continue
		}
		name, value, joined := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		if !joined && i+1 < len(args) && !strings.HasPrefix(args[i+1], "-") {
			value = args[i+1]
		}
		flags[name] = value
	}
	return flags
}

// Listening returns the process of a program that accepts connections at address.
func Listening(program string, address netip.AddrPort) (Process, bool) {
	// Reading either table makes the kernel walk all of its connections, so each is read only if need be.
	candidates := Named(program)
	if len(candidates) == 0 {
		return Process{}, false
	}
	if process, found := owner(candidates, listeners("/proc/net/tcp", address)); found {
		return process, true
	}
	return owner(candidates, listeners("/proc/net/tcp6", address))
}

func owner(candidates []Process, sockets []string) (Process, bool) {
	if len(sockets) == 0 {
		return Process{}, false
	}
	for _, process := range candidates {
		descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", process.PID))
		for _, descriptor := range descriptors {
			if target, _ := os.Readlink(descriptor); slices.Contains(sockets, target) {
				return process, true
			}
		}
	}
	return Process{}, false
}

func listeners(table string, address netip.AddrPort) []string {
	const localField, stateField, inodeField, listen = 1, 3, 9, "0A"
	file, err := os.Open(table)
	if err != nil {
		return nil
	}
	defer func() { _ = file.Close() }()
	var sockets []string
	lines := bufio.NewScanner(file)
	// The kernel goes on looking for connections until it has filled the buffer.
	lines.Buffer(make([]byte, 256), bufio.MaxScanTokenSize)
	for lines.Scan(); lines.Scan(); {
		fields := strings.Fields(lines.Text())
		// Listeners come first, and a busy host has very many connections after them.
		if len(fields) <= inodeField || fields[stateField] != listen {
			break
		}
		ip, port, _ := strings.Cut(fields[localField], ":")
		if local := kernelAddress(ip); port == fmt.Sprintf("%04X", address.Port()) && (local.IsUnspecified() || local == address.Addr().Unmap()) {
			sockets = append(sockets, "socket:["+fields[inodeField]+"]")
		}
	}
	return sockets
}

// kernelAddress reads an address that the kernel prints as native 32-bit words.
func kernelAddress(text string) netip.Addr {
	raw, _ := hex.DecodeString(text)
	for i := 0; i+4 <= len(raw); i += 4 {
		binary.NativeEndian.PutUint32(raw[i:], binary.BigEndian.Uint32(raw[i:]))
	}
	address, _ := netip.AddrFromSlice(raw)
	return address.Unmap()
}
