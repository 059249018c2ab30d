package kube

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path/filepath"
	"time"

	"clustercerts/internal/inventory"
	"clustercerts/internal/kubeconfig"
	"clustercerts/internal/kubepki"
)

const requestTimeout = time.Minute

// API is this host's own API server, and a login.
type API struct {
	address string
	args    []string
	config  *tls.Config
	header  http.Header
}

// statusError is an answer other than 200.
type statusError int

func (s statusError) Error() string {
	return fmt.Sprintf("it answered %d %s", int(s), http.StatusText(int(s)))
}

// LocalAPI logs in with admin.conf.
func LocalAPI(paths inventory.KubePaths) (API, error) {
	component := Component{Name: kubepki.APIServer, Paths: paths}
	process, running := component.Find()
	if !running {
		return API{}, errors.New("it is not running")
	}
	ca, err := ProbeCA(paths)
	if err != nil {
		return API{}, err
	}
	admin := filepath.Join(paths.ConfigDir, kubepki.AdminConf)
	context, err := kubeconfig.ParseCurrent(read(admin))
	if err != nil {
		return API{}, fmt.Errorf("%s: %w", admin, err)
	}
	login, err := tls.X509KeyPair(context.Cert().Content(paths.ConfigDir), context.Key().Content(paths.ConfigDir))
	if err != nil {
		return API{}, fmt.Errorf("%s: %w", admin, err)
	}
	config := &tls.Config{ServerName: "kubernetes", RootCAs: ca.Pool()}
	return API{address: component.Ports(process)[0].Address, args: process.Args, config: config}.as(login, nil), nil
}

// as presents the certificate, which may be empty, whichever CAs the server names.
func (a API) as(login tls.Certificate, header http.Header) API {
	a.config, a.header = a.config.Clone(), header
	a.config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &login, nil }
	return a
}

// call sends a merge patch if there is one, and otherwise reads. The answer may be nil.
func (a API) call(path string, patch, answer any) error {
	ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
	defer cancel()
	method, body := http.MethodGet, new(bytes.Buffer)
	if patch != nil {
		method = http.MethodPatch
		if err := json.NewEncoder(body).Encode(patch); err != nil {
			return err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, "https://"+a.address+path, body)
	if err != nil {
		return err
	}
	if a.header != nil {
		request.Header = a.header.Clone()
	}
	if patch != nil {
		request.Header.Set("Content-Type", "application/merge-patch+json")
	}
	response, err := (&http.Transport{TLSClientConfig: a.config, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %w", path, statusError(response.StatusCode))
	}
	if answer == nil {
		_, err = io.Copy(io.Discard, response.Body)
		return err
	}
	return json.NewDecoder(response.Body).Decode(answer)
}

// each visits the objects of a resource in all namespaces, a page at a time.
func each[Item any](a API, resource, selector string, visit func(Item)) error {
	query := url.Values{"limit": {"500"}, "fieldSelector": {selector}}
	for {
		var page struct {
			Metadata struct{ Continue string }
			Items    []Item
		}
		if err := a.call("/api/v1/"+resource+"?"+query.Encode(), nil, &page); err != nil {
			return err
		}
		for _, item := range page.Items {
			visit(item)
		}
		if page.Metadata.Continue == "" {
			return nil
		}
		query.Set("continue", page.Metadata.Continue)
	}
}
