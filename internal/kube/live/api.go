package live

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"path/filepath"
	"slices"
	"time"

	"clustercerts/internal/inventory"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/kubeconfig"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
)

const requestTimeout = 30 * time.Second

// API is an API server, and a login.
type API struct {
	address string
	args    []string
	config  *tls.Config
	header  http.Header
	timeout time.Duration
	// pool is set where many calls share their connections.
	pool *http.Transport
}

// statusError is an answer that is no success.
type statusError int

func (s statusError) Error() string {
	return fmt.Sprintf("it answered %d %s", int(s), http.StatusText(int(s)))
}

// LocalAPI logs in to this host's API server with admin.conf.
func LocalAPI(paths inventory.KubePaths) (API, error) {
	component := Component{Name: kubeplan.APIServer, Paths: paths}
	process, running := component.Find()
	if !running {
		return API{}, errors.New("it is not running")
	}
	api, err := apiAt(component.Ports(process)[0].Address, paths)
	if err != nil {
		return api, err
	}
	login, err := loginIn(paths, kubeplan.AdminConf)
	api.args = process.Args
	return api.as(login, nil), err
}

// NeededAPI is LocalAPI for a step that fails without it.
func NeededAPI(paths inventory.KubePaths) (API, error) {
	api, err := LocalAPI(paths)
	if err != nil {
		err = fmt.Errorf("cannot reach this host's API server: %w\nhint: run again once it is back", err)
	}
	return api, err
}

// apiAt is a server that must prove itself with the cluster's CA, or with another that this host's scheduler.conf trusts.
func apiAt(address string, paths inventory.KubePaths) (API, error) {
	ca, err := ProbeCA(paths)
	verify := func(state tls.ConnectionState) error {
		// Every API server has this name from the cluster's CA, but not always the address at which it is reached.
		options := x509.VerifyOptions{DNSName: "kubernetes", Roots: ca.Pool(), Intermediates: pki.Certs(state.PeerCertificates[1:]).Pool()}
		_, err := state.PeerCertificates[0].Verify(options)
		if err == nil {
			return nil
		}
		if context, unusable := kubeconfig.ParseCurrent(read(filepath.Join(paths.ConfigDir, "scheduler.conf"))); unusable == nil {
			theirs, _ := pki.ParseCerts(context.CA().Content(paths.ConfigDir))
			if rules.Verify(state.PeerCertificates, slices.DeleteFunc(theirs, ca.HasCA), x509.ExtKeyUsageServerAuth, time.Now()) == nil {
				return nil
			}
		}
		return err
	}
	return API{address: address, config: &tls.Config{InsecureSkipVerify: true, VerifyConnection: verify}}, err //nolint:gosec // It verifies.
}

// loginIn finds the cluster's login in one of kubeadm's kubeconfigs, whichever context is current.
func loginIn(paths inventory.KubePaths, name string) (login tls.Certificate, err error) {
	path := filepath.Join(paths.ConfigDir, name)
	file, err := kubeconfig.Parse(read(path))
	if err != nil {
		return login, fmt.Errorf("%s: %w", path, err)
	}
	ca, _ := ProbeCA(paths)
	for _, context := range file.Contexts() {
		certs, _ := pki.ParseCerts(context.Cert().Content(paths.ConfigDir))
		if certs.Issuer(ca) != nil && kubeplan.KindNamed(name).Fits(certs.Leaf().Subject) {
			return context.Login(paths.ConfigDir)
		}
	}
	context, err := file.Current()
	if err == nil {
		login, err = context.Login(paths.ConfigDir)
	}
	if err != nil {
		return login, fmt.Errorf("%s: %w", path, err)
	}
	return login, nil
}

// as presents the certificate, which may be empty, whichever CAs the server names.
func (a API) as(login tls.Certificate, header http.Header) API {
	a.config, a.header = a.config.Clone(), header
	a.config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &login, nil }
	return a
}

// get reads an object into answer, which may be nil.
func (a API) get(path string, answer any) error { return a.call(http.MethodGet, path, nil, answer) }

// call takes a merge patch as the body of a PATCH. The answer may be nil, or a function that reads it as it comes.
func (a API) call(method, path string, content, answer any) error {
	ctx, cancel := context.WithTimeout(context.Background(), cmp.Or(a.timeout, requestTimeout))
	defer cancel()
	body := new(bytes.Buffer)
	if content != nil {
		if err := json.NewEncoder(body).Encode(content); err != nil {
			return err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, "https://"+a.address+path, body)
	if err != nil {
		return err
	}
	maps.Copy(request.Header, a.header)
	if request.Header.Set("Content-Type", "application/json"); method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/merge-patch+json")
	}
	transport := cmp.Or(a.pool, &http.Transport{TLSClientConfig: a.config, DisableKeepAlives: true, DisableCompression: true})
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode >= http.StatusMultipleChoices {
		return fmt.Errorf("%s: %w", path, statusError(response.StatusCode))
	}
	switch answer := answer.(type) {
	case nil:
		_, err = io.Copy(io.Discard, response.Body)
		return err
	case func(io.Reader) error:
		return answer(response.Body)
	case func(*json.Decoder) error:
		return answer(json.NewDecoder(response.Body))
	default:
		return json.NewDecoder(response.Body).Decode(answer)
	}
}

// each visits the objects at a path, a page at a time. It holds only one of them: a page of Secrets can be 500 MB.
func each[Item any](a API, path, selector string, visit func(Item)) error {
	return eachOf(a, path, url.Values{"fieldSelector": {selector}}, visit)
}

func eachOf[Item any](a API, path string, query url.Values, visit func(Item)) error {
	query.Set("limit", "500")
	for {
		var list struct{ Continue string }
		err := a.get(path+"?"+query.Encode(), func(page *json.Decoder) error {
			_, err := page.Token()
			for err == nil && page.More() {
				switch field, _ := page.Token(); field {
				case "items":
					err = eachItem(page, visit)
				case "metadata":
					err = page.Decode(&list)
				default:
					err = page.Decode(new(any))
				}
			}
			return err
		})
		if err != nil || list.Continue == "" {
			return err
		}
		query.Set("continue", list.Continue)
	}
}

func eachItem[Item any](list *json.Decoder, visit func(Item)) error {
	if opening, err := list.Token(); opening == nil {
		return err
	}
	for list.More() {
		var item Item
		if err := list.Decode(&item); err != nil {
			return err
		}
		visit(item)
	}
	_, err := list.Token()
	return err
}
