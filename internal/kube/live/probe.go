package live

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/inventory"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/pki"
	"clustercerts/internal/service"
)

const probeTimeout = 5 * time.Second

var errDenied = errors.New("it refused this host's credentials")

// outOfService is kubeplan.ErrOutOfService in the words of its cause.
type outOfService struct{ error }

func (o outOfService) Unwrap() []error { return []error{o.error, kubeplan.ErrOutOfService} }

// dialer reaches a port of this host. A hardened kubelet admits only localhost and the
// control planes, and a connection to the node's address would come from that address.
func (c Component) dialer(address string) *net.Dialer {
	dialer := &net.Dialer{Timeout: probeTimeout}
	if target, err := netip.ParseAddrPort(address); err == nil && c.Name == kubeplan.Kubelet {
		dialer.LocalAddr = &net.TCPAddr{IP: net.IPv6loopback}
		if target.Addr().Is4() {
			dialer.LocalAddr = &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}
		}
	}
	return dialer
}

// LoopbackName is the one under which an API server shows the certificate that it made at its start.
const LoopbackName = "apiserver-loopback-client"

// Served returns the certificate that one of the component's ports presents under a name, which may be "".
func (c Component) Served(address, name string) (*x509.Certificate, error) {
	var leaf *x509.Certificate
	config := &tls.Config{
		ServerName: name, InsecureSkipVerify: true, //nolint:gosec // It only looks at the certificate, which may have expired.
		VerifyConnection: func(state tls.ConnectionState) error {
			leaf = state.PeerCertificates[0]
			return nil
		},
	}
	connection, err := tls.DialWithDialer(c.dialer(address), "tcp", address, config)
	if err == nil {
		_ = connection.Close()
	}
	// etcd shows its certificate, then turns away a client that has none.
	if leaf != nil {
		return leaf, nil
	}
	return nil, err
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
	connection, err := c.dialer(settings.Address).Dial("tcp", settings.Address)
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

func get(address string, config *tls.Config) error {
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return err
	}
	// A transport of its own follows no redirect and uses no proxy from the environment.
	response, err := (&http.Transport{TLSClientConfig: config, DisableKeepAlives: true}).RoundTrip(request)
	if errors.Is(err, syscall.ECONNREFUSED) {
		return outOfService{err}
	}
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	switch response.StatusCode {
	case http.StatusOK:
		return nil
	case http.StatusUnauthorized, http.StatusForbidden:
		return errDenied
	}
	body, _ := io.ReadAll(io.LimitReader(response.Body, 16<<10))
	var failed []string
	for line := range strings.Lines(string(body)) {
		if check, found := strings.CutPrefix(line, "[-]"); found {
			name, _, _ := strings.Cut(check, " ")
			failed = append(failed, name)
		}
	}
	// Any other answer, such as "too many requests", can come from a server that is at work.
	if response.StatusCode == http.StatusInternalServerError {
		return outOfService{fmt.Errorf("it fails the checks %q", failed)}
	}
	return fmt.Errorf("it answered %s", response.Status)
}
