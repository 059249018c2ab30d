package live

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"clustercerts/internal/files/certstore"
	"clustercerts/internal/service"
	"clustercerts/internal/state"
)

// Observe loads and observes the member. One that is not installed is not running.
func (t Target) Observe(ctx context.Context) (state.EtcdProcess, error) {
	config, installed, err := t.Load()
	if err != nil || !installed {
		return state.EtcdProcess{Service: t.Service}, err
	}
	return config.Observe(ctx)
}

// startup compares what the process was started with to what a restart would give it. Values never leave this file.
func (c Config) startup(ctx context.Context, process service.Process) state.Startup {
	if c.envFile == "" || process.PID == 0 {
		return state.Startup{}
	}
	var startup state.Startup
	// Under Docker the unit runs a script that names the image. bash keeps it open as descriptor 255.
	if launcher, found := c.launcher(process); found {
		process = launcher
		startup.Program = launcher.Args[1]
		startup.Compared, startup.Replaced = compareFiles(proc(launcher, "fd/255"), startup.Program)
	} else if certstore.Same(proc(process, "root"), "/") {
		startup.Program = program(process)
		startup.Compared, startup.Replaced = compareFiles(proc(process, "exe"), proc(process, "root")+startup.Program)
	}
	wanted, sources := c.nextEnvironment(ctx, process)
	startup.EnvFile, startup.Differing = c.envFile, differing(environment(process), wanted)
	startup.Edited = slices.ContainsFunc(sources, func(path string) bool { return state.ChangedSince(changeTime(path), process.Started) })
	return startup
}

func proc(process service.Process, name string) string {
	return fmt.Sprintf("/proc/%d/%s", process.PID, name)
}

// runsUnder reports whether systemd started the process for this member's unit.
func (c Config) runsUnder(process service.Process) bool {
	groups, _ := os.ReadFile(proc(process, "cgroup"))
	return bytes.Contains(groups, []byte("/"+c.Service+".service\n"))
}

// launcher is the unit's script, where etcd itself runs outside the unit.
func (c Config) launcher(etcd service.Process) (service.Process, bool) {
	const identity = "ETCD_LISTEN_PEER_URLS"
	if c.runsUnder(etcd) {
		return service.Process{}, false
	}
	for _, script := range service.Named(c.Service) {
		isScript := len(script.Args) > 1 && filepath.Base(script.Args[1]) == c.Service
		if isScript && c.runsUnder(script) && environment(script)[identity] == environment(etcd)[identity] {
			return script, true
		}
	}
	return service.Process{}, false
}

// program prefers the path by which it was started, which may be a link that has moved on.
func program(process service.Process) string {
	if len(process.Args) > 0 && filepath.IsAbs(process.Args[0]) {
		return process.Args[0]
	}
	path, _ := os.Readlink(proc(process, "exe"))
	return strings.TrimSuffix(path, " (deleted)")
}

func compareFiles(running, onDisk string) (compared, differ bool) {
	if certstore.Same(running, onDisk) {
		return true, false
	}
	before, unread := os.ReadFile(running)
	now, err := os.ReadFile(onDisk)
	compared = unread == nil && err == nil
	return compared, compared && !bytes.Equal(before, now)
}

// changeTime also moves when an older file is renamed into place.
func changeTime(path string) time.Time {
	var stat unix.Stat_t
	_ = unix.Stat(path, &stat)
	return time.Unix(stat.Ctim.Unix())
}

// nextEnvironment is what the unit would be started with now, drop-ins included, and the files that say so.
func (c Config) nextEnvironment(ctx context.Context, process service.Process) (wanted map[string]string, sources []string) {
	var unit service.Environment
	if c.runsUnder(process) {
		unit = service.Unit{Name: c.Service}.Environment(ctx)
	}
	if len(unit.Files) == 0 {
		unit.Files = []string{c.envFile}
	}
	lines := unit.Assignments
	for _, path := range unit.Files {
		text, info, _ := certstore.Read(path)
		if info == nil && path == c.envFile {
			return environment(process), nil
		}
		lines = append(lines, envLines(text)...)
	}
	return assignments(lines), slices.Concat(unit.Files, unit.DropIns)
}

func environment(process service.Process) map[string]string {
	return assignments(process.Environ())
}

// systemd and a shell take quoting off, and Docker leaves it on, so values are compared without it.
var quoting = strings.NewReplacer(`"`, "", `'`, "", `\`, "")

// A process has many variables from elsewhere. Only these count as removed when the files lack them.
var readByEtcd = regexp.MustCompile(`^(ETCD_.*|GOGC|GOMAXPROCS|GOMEMLIMIT|GODEBUG)$`)

// differing names the variables that were added, changed or removed.
func differing(running, wanted map[string]string) []string {
	names := slices.Collect(maps.Keys(wanted))
	for name := range running {
		if readByEtcd.MatchString(name) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	bare := func(value string) string { return strings.TrimSpace(quoting.Replace(value)) }
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return bare(running[name]) == bare(wanted[name]) })
}
