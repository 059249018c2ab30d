// Package live finds and probes the Kubernetes programs on this host. It goes
// by /proc and by their ports, so no container runtime is involved.
package live

import (
	"cmp"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"clustercerts/internal/inventory"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/pki"
	"clustercerts/internal/service"
)

// Component is the kubelet or a static pod of this host.
type Component struct {
	Name  string
	Paths inventory.KubePaths
	// moment is nil for one that looks again at every call.
	moment *moment
}

type moment struct {
	processes map[string][]service.Process
	pods      []Pod
}

// Components has them all as they are now, for the price of one look at the processes and manifests.
func Components(paths inventory.KubePaths) map[string]Component {
	all, now := map[string]Component{}, &moment{service.ByProgram(kubeplan.Components...), Pods(paths)}
	for _, name := range kubeplan.Components {
		all[name] = Component{name, paths, now}
	}
	return all
}

func (c Component) processes() []service.Process {
	if c.moment != nil {
		return c.moment.processes[c.Name]
	}
	return service.Named(c.Name)
}

func (c Component) pods() []Pod {
	if c.moment != nil {
		return c.moment.pods
	}
	return Pods(c.Paths)
}

var securePorts = map[string]string{kubeplan.APIServer: "6443", kubeplan.ControllerManager: "10257", kubeplan.Scheduler: "10259"}

// Installed reports whether the host is set up to run the component.
func (c Component) Installed() bool {
	_, err := os.Stat(c.Definition())
	return err == nil
}

// Definition is the file that makes the component run. For a pod that no manifest has, it is where that would be.
func (c Component) Definition() string {
	switch files := c.Pod().Files; {
	case len(files) > 0:
		return files[len(files)-1]
	case c.Name == kubeplan.Kubelet:
		return cmp.Or(Flag(c.Args(), "kubeconfig"), filepath.Join(c.Paths.ConfigDir, kubeplan.KubeletConf))
	case c.Name == kubeplan.KubeVIP:
		return c.Paths.Manifest(c.Name + ".yml") // Kubespray's, not kubeadm's
	default:
		return c.Paths.Manifest(c.Name + ".yaml")
	}
}

// Pod is the static pod that runs the component with this host's files, whatever its manifest is called. It may be empty.
// Of two that do, such as a second scheduler, it is the one with kubeadm's name.
func (c Component) Pod() Pod {
	var found Pod
	if c.Name == kubeplan.Kubelet {
		return found
	}
	for _, pod := range c.pods() {
		if pod.name == "kube-system_"+c.Name || slices.Contains(pod.Files, c.Paths.Manifest(c.Name+".yaml")) {
			return pod
		}
		// kube-vip has images such as kube-vip-iptables.
		runs := pod.Program == c.Name || c.Name == kubeplan.KubeVIP && strings.HasPrefix(pod.Program, c.Name) &&
			!strings.Contains(pod.Program, "cloud")
		if runs && (c.Name != kubeplan.KubeadmEtcd || slices.ContainsFunc(pod.ArgsOnHost(pod.Command), c.namesOurs)) {
			found = pod
		}
	}
	return found
}

func (c Component) namesOurs(arg string) bool {
	return strings.Contains(arg, c.Paths.ConfigDir+"/") || strings.Contains(arg, c.Paths.CertDir+"/")
}

// Args is the command line of its process or, while none runs, the one that it would get.
func (c Component) Args() []string {
	if process, running := c.Find(); running {
		return process.Args
	}
	if c.Name == kubeplan.Kubelet {
		return c.kubeletEnv()
	}
	return c.Pod().Command
}

// Log is the end of its own log or, where it has written none, of the kubelet's.
func (c Component) Log() string {
	if log := c.Pod().log(); log != "" {
		return log
	}
	return kubeletUnit.Journal()
}

// Find returns the component's newest process. Pods may run the same program
// for other clusters, so it must be on the host's network and use this host's files.
func (c Component) Find() (service.Process, bool) {
	var newest service.Process
	for _, process := range c.processes() {
		if process.SharesNetwork() && process.Started.After(newest.Started) && c.isRunBy(process) {
			newest = process
		}
	}
	return newest, newest.PID != 0
}

func (c Component) isRunBy(process service.Process) bool {
	switch own := c.Pod(); {
	case own.Runs(process):
		return true
	case slices.ContainsFunc(c.pods(), func(other Pod) bool { return other.Runs(process) }):
		return false
	case c.Name == kubeplan.KubeVIP:
		return c.Installed() // It names no file, and without a manifest it is a DaemonSet's.
	default:
		return slices.ContainsFunc(process.Args, c.namesOurs)
	}
}

// Port is where a process listens, and the certificate that it should serve there.
type Port struct {
	Address string
	// CertFile is "" when no file decides that.
	CertFile string
}

// Ports returns the process's TLS ports. etcd has two, and kube-vip none.
func (c Component) Ports(process service.Process) []Port {
	args := c.Pod().ArgsOnHost(process.Args)
	flag := func(name string) string { return Flag(args, name) }
	switch c.Name {
	case kubeplan.Kubelet:
		settings := c.KubeletSettings()
		return []Port{{settings.Address, settings.CertFile}}
	case kubeplan.KubeVIP:
		return nil
	case kubeplan.KubeadmEtcd:
		return slices.Concat(etcdPort(flag("listen-client-urls"), flag("cert-file")), etcdPort(flag("listen-peer-urls"), flag("peer-cert-file")))
	default:
		if flag("secure-port") == "0" {
			return nil
		}
		return []Port{{dialAddress(flag("bind-address"), cmp.Or(flag("secure-port"), securePorts[c.Name])), flag("tls-cert-file")}}
	}
}

func etcdPort(urls, certFile string) []Port {
	for text := range strings.SplitSeq(urls, ",") {
		if listener, err := url.Parse(text); err == nil && listener.Scheme == "https" {
			return []Port{{dialAddress(listener.Hostname(), listener.Port()), certFile}}
		}
	}
	return nil
}

// Flag returns the last value of --name.
func Flag(args []string, name string) string {
	values := append([]string{""}, flagValues(args, name)...)
	return values[len(values)-1]
}

func flagValues(args []string, name string) (values []string) {
	for i, arg := range args {
		if rest, found := strings.CutPrefix(arg, "--"+name+"="); found {
			values = append(values, rest)
		} else if arg == "--"+name && i+1 < len(args) {
			values = append(values, args[i+1])
		}
	}
	return values
}

// dialAddress turns a listening address into one to connect to.
func dialAddress(bound, port string) string {
	hosts, _ := pki.ParseNames(bound)
	return net.JoinHostPort(append(hosts, "127.0.0.1")[0], port)
}

// OtherHosts gives each peer a port, and drops this host, which cannot vouch for itself.
func OtherHosts(peers []string, defaultPort int) []string {
	var addresses []string
	for _, peer := range peers {
		host, port, err := net.SplitHostPort(peer)
		if err != nil {
			host, port = strings.Trim(peer, "[]"), strconv.Itoa(defaultPort)
		}
		if !IsLocal(host) {
			addresses = append(addresses, net.JoinHostPort(host, port))
		}
	}
	return addresses
}

// IsLocal reports whether name is an address of one of this host's interfaces.
func IsLocal(name string) bool {
	ip := net.ParseIP(name)
	if ip == nil {
		return false
	}
	local, _ := net.InterfaceAddrs()
	return slices.ContainsFunc(local, func(address net.Addr) bool {
		network, ok := address.(*net.IPNet)
		return ok && network.IP.Equal(ip)
	})
}
