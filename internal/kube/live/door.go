package live

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"

	"clustercerts/internal/handshake"
	"clustercerts/internal/inventory"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/pki"
	"clustercerts/internal/state"
)

// Door is the server that a login is for, as this host reaches it.
type Door struct {
	Address string
	server  Component
	// roots and serverName are what the login's holder checks of the server. With no roots it checks nothing.
	roots      pki.Certs
	serverName string
	path       string
	header     http.Header
}

// DoorTo is a kubeconfig's server.
func DoorTo(context state.KubeContext) (Door, bool) {
	server, err := url.Parse(context.Server)
	if err != nil || server.Scheme != "https" {
		return Door{}, false
	}
	return Door{
		Address: net.JoinHostPort(server.Hostname(), cmp.Or(server.Port(), "443")), roots: context.CA, header: http.Header{},
		serverName: cmp.Or(context.TLSServerName, server.Hostname()), path: strings.TrimSuffix(server.Path, "/") + "/api",
	}, true
}

// DoorFor finds the server of a login. It finds none for a serving certificate, or where that server does not run here.
func DoorFor(kind kubeplan.Kind, login state.Credential, seen kubeplan.Host, paths inventory.KubePaths) (Door, bool) {
	door := Door{server: Component{Name: kind.Verifier, Paths: paths}, path: "/api", header: http.Header{}}
	if login.Config != nil {
		door, found := DoorTo(login.Config.KubeContext)
		return door, found && !login.WithoutCertificate()
	}
	if kind.Verifier == "" {
		return door, false
	}
	process, running := door.server.Find()
	if !running || len(door.server.Ports(process)) == 0 {
		return door, false
	}
	door.Address = door.server.Ports(process)[0].Address
	switch kind.Verifier {
	case kubeplan.Kubelet:
		door.path = "/healthz"
	case kubeplan.KubeadmEtcd:
		door.roots = seen.Authorities[kind.CA].Cert.Certs
	default:
		// The front proxy logs in on someone's behalf.
		name, _, _ := strings.Cut(Flag(process.Args, "requestheader-username-headers"), ",")
		door.header.Set(name, "clustercerts-check")
		return door, name != ""
	}
	return door, true
}

// Try logs in with the pair. It waits a little for a server that is about to reload a file.
func (d Door) Try(pair tls.Certificate) (result handshake.Result) {
	if d.server.Name == kubeplan.KubeadmEtcd {
		return handshake.Try(context.Background(), []state.Endpoint{{Address: d.Address}}, pair, d.roots)[0]
	}
	_ = Await(probeTimeout, func() error {
		if result.Verdict, result.Err = d.knock(pair); result.Verdict == handshake.Unreachable {
			return nil
		}
		return result.Err
	})
	return result
}

// knock counts "forbidden" as success: the server then knows who is asking. Any other failure may be a proxy's, and shows nothing.
func (d Door) knock(pair tls.Certificate) (handshake.Verdict, error) {
	client := d.server.client(d.Address, d.serverName)
	client.Login = pair
	response, err := client.Get(client.Config(d.roots), "https://"+d.Address+d.path, d.header)
	if unverified, is := errors.AsType[*tls.CertificateVerificationError](err); is {
		return handshake.Unserved, fmt.Errorf("its own certificate does not verify: %w", unverified.Err)
	}
	if err != nil {
		return handshake.Unreachable, err
	}
	switch response.StatusCode {
	case http.StatusOK, http.StatusForbidden:
		return handshake.Admitted, nil
	case http.StatusUnauthorized:
		return handshake.Rejected, errors.New("it rejects the certificate")
	default:
		return handshake.Unreachable, statusError(response.StatusCode)
	}
}
