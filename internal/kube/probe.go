package kube

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/inventory"
	"clustercerts/internal/kubeconfig"
	"clustercerts/internal/kubepki"
	"clustercerts/internal/pki"
	"clustercerts/internal/service"
)

const probeTimeout = 5 * time.Second

var errDenied = errors.New("it refused this host's credentials")

// dialer reaches a port of this host. A hardened kubelet admits only localhost and the
// control planes, and a connection to the node's address would come from that address.
func (c Component) dialer(address string) *net.Dialer {
	dialer := &net.Dialer{Timeout: probeTimeout}
	if target, err := netip.ParseAddrPort(address); err == nil && c.Name == kubepki.Kubelet {
		dialer.LocalAddr = &net.TCPAddr{IP: net.IPv6loopback}
		if target.Addr().Is4() {
			dialer.LocalAddr = &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}
		}
	}
	return dialer
}

// ServedSerial returns the serial of the certificate that one of the component's ports presents.
func (c Component) ServedSerial(address string) (string, error) {
	var serial string
	config := &tls.Config{
		InsecureSkipVerify: true, //nolint:gosec // It only looks at the certificate, which may have expired.
		VerifyConnection: func(state tls.ConnectionState) error {
			serial = pki.Serial(state.PeerCertificates[0])
			return nil
		},
	}
	connection, err := tls.DialWithDialer(c.dialer(address), "tcp", address, config)
	if err == nil {
		_ = connection.Close()
	}
	// etcd shows its certificate, then turns away a client that has none.
	if serial != "" {
		return serial, nil
	}
	return "", err
}

// Ready returns why the component is not ready for work, or nil. For etcd, see its own package.
func (c Component) Ready() error {
	process, running := c.Find()
	if !running {
		return fmt.Errorf("%w: it is not running", kubepki.ErrOutOfService)
	}
	ports := c.Ports(process)
	if len(ports) == 0 {
		return outlivedStart(process)
	}
	switch address := ports[0].Address; c.Name {
	case kubepki.APIServer:
		return APIServerReady(address, c.Paths)
	case kubepki.Kubelet:
		return c.kubeletReady()
	default:
		// These two serve a certificate that exists only in their memory. Nothing secret is sent.
		return get("https://"+address+"/healthz", &tls.Config{InsecureSkipVerify: true}) //nolint:gosec // See above.
	}
}

func (c Component) kubeletReady() error {
	settings := ReadKubeletSettings(c.Paths)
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

// APIServerReady asks /readyz of an API server, which must prove itself with the cluster's CA.
// It logs in only where anonymous requests are switched off.
func APIServerReady(address string, paths inventory.KubePaths) error {
	ca, err := ProbeCA(paths)
	if err != nil {
		return err
	}
	ask := func(logins ...tls.Certificate) error {
		// Every API server has this name, but not always the address at which it is reached.
		return get("https://"+address+"/readyz", &tls.Config{ServerName: "kubernetes", RootCAs: ca.Pool(), Certificates: logins})
	}
	err = ask()
	for _, name := range []string{"scheduler.conf", "controller-manager.conf", kubepki.AdminConf} {
		if !errors.Is(err, errDenied) {
			break
		}
		if context, unusable := kubeconfig.ParseCurrent(read(filepath.Join(paths.ConfigDir, name))); unusable == nil {
			if login, unusable := tls.X509KeyPair(context.Cert().Data, context.Key().Data); unusable == nil {
				err = ask(login)
			}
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

func get(url string, config *tls.Config) error {
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	// A transport of its own follows no redirect and uses no proxy from the environment.
	response, err := (&http.Transport{TLSClientConfig: config, DisableKeepAlives: true}).RoundTrip(request)
	if errors.Is(err, syscall.ECONNREFUSED) {
		return fmt.Errorf("%w: %w", kubepki.ErrOutOfService, err)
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
		return fmt.Errorf("%w, with the failed checks %q", kubepki.ErrOutOfService, failed)
	}
	return fmt.Errorf("it answered %s", response.Status)
}
