package live

import (
	"context"
	"regexp"
	"strings"

	"clustercerts/internal/service"
)

// Sandboxes are a static pod's, in the container runtime. Only a new one gets the host's resolv.conf anew.
type Sandboxes struct {
	crictl string
	ids    []string
}

var sandboxID = regexp.MustCompile(`(?m)^[0-9a-f]{12,}$`)

// Sandboxes lists the component's with that crictl.
func (c Component) Sandboxes(crictl string) (Sandboxes, error) {
	namespace, name, _ := strings.Cut(c.Pod().name, "_")
	found := Sandboxes{crictl: crictl}
	listed, err := found.run("pods", "--quiet", "--namespace", "^"+namespace+"$", "--name", "^"+regexp.QuoteMeta(name)+"-")
	found.ids = sandboxID.FindAllString(listed, -1) // crictl's warnings are among them.
	return found, err
}

// Remove has the kubelet make the pod anew, with no pause for earlier crashes.
func (s Sandboxes) Remove() error {
	for _, id := range s.ids {
		if _, err := s.run("stopp", id); err != nil {
			return err
		}
		_, _ = s.run("rmp", id) // The kubelet removes a stopped one too, and may be first.
	}
	return nil
}

func (s Sandboxes) run(args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), commandTime)
	defer cancel()
	return service.Run(ctx, nil, s.crictl, append([]string{"--timeout", commandTime.String()}, args...)...)
}
