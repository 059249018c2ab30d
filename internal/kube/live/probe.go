package live

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/handshake"
	"clustercerts/internal/inventory"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/pki"
	"clustercerts/internal/service"
)

const probeTimeout = handshake.Timeout

var errDenied = errors.New("it refused this host's credentials")

// outOfService is kubeplan.ErrOutOfService in the words of its cause.
type outOfService struct{ error }

func (o outOfService) Unwrap() []error { return []error{o.error, kubeplan.ErrOutOfService} }

// client reaches a port of this host. A hardened kubelet admits only localhost and the
// control planes, and a connection to the node's address would come from that address.
func (c Component) client(address, serverName string) handshake.Client {
	client := handshake.Client{ServerName: serverName}
	if target, err := netip.ParseAddrPort(address); err == nil && c.Name == kubeplan.Kubelet {
		client.From = &net.TCPAddr{IP: net.IPv6loopback}
		if target.Addr().Is4() {
			client.From = &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}
		}
	}
	return client
}

// LoopbackName is the one under which an API server shows the certificate that it made at its start.
const LoopbackName = "apiserver-loopback-client"

// Served returns the certificate that one of the component's ports presents under a name, which may be "".
func (c Component) Served(address, name string) (*x509.Certificate, error) {
	host, _, _ := net.SplitHostPort(address)
	shown := c.client(address, cmp.Or(name, host)).Shake(context.Background(), address)
	// etcd shows its certificate, then turns away a client that has none.
	if len(shown.Served) > 0 {
		return shown.Served.Leaf(), nil
	}
	return nil, shown.Err
}

// Works is Ready, and more than a restart can wait for: a kubelet must also have got its serving certificate.
func (c Component) Works() error {
	if err := c.Ready(); err != nil || c.Name != kubeplan.Kubelet {
		return err
	}
	settings := c.KubeletSettings()
	_, err := c.Served(settings.Address, "")
	if err != nil && settings.CertFile == "" {
		return fmt.Errorf("its port shakes no hands, so logs and exec fail; see whether its request is approved, with kubectl get csr: %w", err)
	}
	return err
}

// Ready returns why the component is not ready for work, or nil.
func (c Component) Ready() error {
	process, running := c.Find()
	if !running {
		return outOfService{errors.New("it is not running")}
	}
	ports := c.Ports(process)
	if len(ports) == 0 {
		return outlivedStart(process)
	}
	switch address := ports[0].Address; c.Name {
	case kubeplan.APIServer:
		return APIServerReady(address, c.Paths)
	case kubeplan.Kubelet:
		return c.kubeletReady()
	case kubeplan.KubeadmEtcd:
		return etcdReady(process)
	default:
		// These two serve a certificate that exists only in their memory. Nothing secret is sent.
		err := get("https://"+address+"/healthz", &tls.Config{InsecureSkipVerify: true}) //nolint:gosec // See above.
		if !errors.Is(err, errDenied) {
			return err
		}
		return nil
	}
}

// etcdReady asks the plain port that kubeadm opens for its probes. It fails without a leader.
func etcdReady(process service.Process) error {
	first, _, _ := strings.Cut(Flag(process.Args, "listen-metrics-urls"), ",")
	if listener, err := url.Parse(first); err == nil && listener.Scheme == "http" {
		return get("http://"+dialAddress(listener.Hostname(), listener.Port())+"/health", nil)
	}
	return nil
}

func (c Component) kubeletReady() error {
	settings := c.KubeletSettings()
	if err := get("http://"+settings.Health+"/healthz", nil); !errors.Is(err, syscall.ECONNREFUSED) {
		return err
	}
	// Its health port can be switched off. It completes no handshake while it waits for a serving certificate.
	connection, err := c.client(settings.Address, "").Dial(context.Background(), "tcp", settings.Address)
	if err != nil {
		return err
	}
	return connection.Close()
}

// outlivedStart is all that can be asked of a program with no port.
func outlivedStart(process service.Process) error {
	if time.Since(process.Started) < probeTimeout {
		return errors.New("it has only just started")
	}
	return nil
}

// AnyAPIServerReady returns nil as soon as one is ready, and otherwise what each said.
func AnyAPIServerReady(addresses []string, paths inventory.KubePaths) error {
	answers := make(chan error, len(addresses))
	for _, address := range addresses {
		go func() {
			err := APIServerReady(address, paths)
			if err != nil {
				err = fmt.Errorf("%s: %w", address, err)
			}
			answers <- err
		}()
	}
	var errs []error
	for range addresses {
		err := <-answers
		if err == nil {
			return nil
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// APIServerReady asks /readyz of an API server. It logs in only where anonymous requests are switched off.
func APIServerReady(address string, paths inventory.KubePaths) error {
	api, err := apiAt(address, paths)
	if err != nil {
		return err
	}
	err = get("https://"+address+"/readyz", api.config)
	for _, name := range []string{"scheduler.conf", "controller-manager.conf", kubeplan.AdminConf} {
		if !errors.Is(err, errDenied) {
			break
		}
		if login, unusable := loginIn(paths, name); unusable == nil {
			err = get("https://"+address+"/readyz", api.as(login, nil).config)
		}
	}
	return err
}

// ProbeCA is what API servers must prove themselves with. Without it nothing can be said of any of them.
func ProbeCA(paths inventory.KubePaths) (pki.Certs, error) {
	path := filepath.Join(paths.CertDir, "ca.crt")
	if ca, _ := pki.ParseCerts(read(path)); len(ca) > 0 {
		return ca, nil
	}
	return nil, finding.Refuse(finding.CannotProbe, "set kube_cert_dir to the directory that has the cluster's ca.crt, or put that file back",
		"cannot tell whether an API server is ready: %s is missing or holds no certificate", path)
}

var failedCheck = regexp.MustCompile(`(?m)^\[-\](\S+)`)

func get(address string, config *tls.Config) error {
	switch reply, err := (handshake.Client{}).Get(config, address, nil); {
	case errors.Is(err, syscall.ECONNREFUSED):
		return outOfService{err}
	case reply.StatusCode == http.StatusOK:
		return nil
	case reply.StatusCode == http.StatusUnauthorized, reply.StatusCode == http.StatusForbidden:
		return errDenied
	case reply.StatusCode == http.StatusInternalServerError:
		var failed []string
		for _, check := range failedCheck.FindAllSubmatch(reply.Text, -1) {
			failed = append(failed, string(check[1]))
		}
		return outOfService{fmt.Errorf("it fails the checks %q", failed)}
	default:
		// Any other answer, such as "too many requests", can come from a server that is at work.
		return cmp.Or(err, fmt.Errorf("it answered %s", reply.Status))
	}
}
