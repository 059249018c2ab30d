package live

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"strings"

	"clustercerts/internal/service"
)

// Runtime is the path of crictl, which speaks to any container runtime.
type Runtime string

var (
	runtimeID = regexp.MustCompile(`(?m)^[0-9a-f]{12,}$`)
	// The kubelet mounts a termination log into every container, from a directory that names it and its pod.
	terminationLog = regexp.MustCompile(`/pods/([0-9a-f-]+)/containers/([^/ ]+)/`)
)

// Containers are the one in which the process runs, and its predecessors. There are none if crictl does not work.
func (r Runtime) Containers(process service.Process) []string {
	mounts, _ := os.ReadFile(fmt.Sprintf("/proc/%d/mountinfo", process.PID))
	names := terminationLog.FindSubmatch(mounts)
	if names == nil {
		return nil
	}
	ids, _ := r.list("ps", "--all", "--label", "io.kubernetes.pod.uid="+string(names[1]),
		"--label", "io.kubernetes.container.name="+string(names[2]))
	return ids
}

// Forget removes containers that have ended. The kubelet takes one that it finds for a crash, and pauses for longer after each.
// If this fails, the restart only takes longer.
func (r Runtime) Forget(containers []string) {
	if len(containers) > 0 {
		_, _ = r.run(append([]string{"rm", "--force", "--keep-logs"}, containers...)...)
	}
}

// Sandboxes are a static pod's. Only a new one gets the host's resolv.conf anew.
func (r Runtime) Sandboxes(c Component) ([]string, error) {
	namespace, name, _ := strings.Cut(c.Pod().name, "_")
	return r.list("pods", "--namespace", "^"+namespace+"$", "--name", "^"+regexp.QuoteMeta(name)+"-")
}

// Remove has the kubelet make the sandboxes' pod anew.
func (r Runtime) Remove(sandboxes []string) error {
	for _, id := range sandboxes {
		if _, err := r.run("stopp", id); err != nil {
			return err
		}
		_, _ = r.run("rmp", id) // The kubelet removes a stopped one too, and may be first.
	}
	return nil
}

func (r Runtime) list(args ...string) ([]string, error) {
	listed, err := r.run(append(args, "--quiet")...)
	return runtimeID.FindAllString(listed, -1), err // crictl's warnings are among them.
}

func (r Runtime) run(args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), commandTime)
	defer cancel()
	return service.Run(ctx, nil, string(r), append([]string{"--timeout", commandTime.String()}, args...)...)
}
