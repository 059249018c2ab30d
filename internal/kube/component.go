// Package kube finds and probes the Kubernetes programs on this host. It goes
// by /proc and by their ports, so no container runtime is involved.
package kube

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"clustercerts/internal/inventory"
	"clustercerts/internal/kubepki"
	"clustercerts/internal/pki"
	"clustercerts/internal/service"
)

// Component is the kubelet or a static pod of this host.
type Component struct {
	Name  string
	Paths inventory.KubePaths
}

var securePorts = map[string]string{kubepki.APIServer: "6443", kubepki.ControllerManager: "10257", kubepki.Scheduler: "10259"}

// Installed reports whether the host is set up to run the component.
func (c Component) Installed() bool {
	_, err := os.Stat(c.Definition())
	return err == nil
}

// Definition is the file that makes the component run.
func (c Component) Definition() string {
	switch c.Name {
	case kubepki.Kubelet:
		return filepath.Join(c.Paths.ConfigDir, kubepki.KubeletConf)
	case kubepki.KubeVIP:
		return c.Paths.Manifest(c.Name + ".yml") // Kubespray's, not kubeadm's
	default:
		return c.Paths.Manifest(c.Name + ".yaml")
	}
}

// Find returns the component's newest process. Pods may run the same program
// for other clusters, so it must be on the host's network and use this host's files.
func (c Component) Find() (service.Process, bool) {
	network, _ := os.Readlink("/proc/self/ns/net")
	ours := func(arg string) bool {
		if c.Name == kubepki.KubeVIP {
			return c.Installed() // It names no file, and without a manifest it is a DaemonSet's.
		}
		return strings.Contains(arg, c.Paths.ConfigDir+"/") || strings.Contains(arg, c.Paths.CertDir+"/")
	}
	var newest service.Process
	for _, process := range service.Named(c.Name) {
		its, _ := os.Readlink(fmt.Sprintf("/proc/%d/ns/net", process.PID))
		if its == network && slices.ContainsFunc(process.Args, ours) && process.Started.After(newest.Started) {
			newest = process
		}
	}
	return newest, newest.PID != 0
}

// Port is where a process listens, and the certificate that it should serve there.
type Port struct {
	Address string
	// CertFile is "" when no file decides that.
	CertFile string
}

// Ports returns the process's TLS ports. etcd has two, and kube-vip none.
func (c Component) Ports(process service.Process) []Port {
	flag := func(name string) string { return Flag(process.Args, name) }
	switch c.Name {
	case kubepki.Kubelet:
		settings := ReadKubeletSettings(c.Paths)
		return []Port{{settings.Address, settings.CertFile}}
	case kubepki.KubeVIP:
		return nil
	case kubepki.KubeadmEtcd:
		return slices.Concat(etcdPort(flag("listen-client-urls"), flag("cert-file")), etcdPort(flag("listen-peer-urls"), flag("peer-cert-file")))
	default:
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
	var value string
	for i, arg := range args {
		if rest, found := strings.CutPrefix(arg, "--"+name+"="); found {
			value = rest
		} else if arg == "--"+name && i+1 < len(args) {
			value = args[i+1]
		}
	}
	return value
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
