package live

import (
	"cmp"
	"context"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/http"
	"strings"
	"time"

	"clustercerts/internal/handshake"
	"clustercerts/internal/inventory"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/pki"
	"clustercerts/internal/state"
)

// ErrUntried says that this host cannot make such a credential.
var ErrUntried = errors.New("its key is not on this host, it has expired, or kube-system has no service account")

// acceptsLogin reports whether the API server takes a client's pair for somebody. For a pair of the
// front proxy's, set proxied. An answer of 401 is no, since a bad certificate never passes as anonymous.
func (a API) acceptsLogin(login tls.Certificate, proxied bool) (bool, error) {
	header := http.Header{}
	if proxied {
		name, _, _ := strings.Cut(Flag(a.args, "requestheader-username-headers"), ",")
		header.Set(cmp.Or(name, "X-Remote-User"), handshake.TrialUser)
	}
	return a.as(login, header).authenticates()
}

// anAccount is one of the cluster's service accounts.
func (a API) anAccount() (metadata, error) {
	var accounts struct{ Items []struct{ Metadata metadata } }
	if err := a.get("/api/v1/namespaces/kube-system/serviceaccounts?limit=1", &accounts); err != nil || len(accounts.Items) == 0 {
		return metadata{}, cmp.Or(err, ErrUntried)
	}
	return accounts.Items[0].Metadata, nil
}

// acceptsTokenOf signs a token for that account, and reports whether the API server takes it.
func (a API) acceptsTokenOf(key crypto.Signer) (bool, error) {
	account, err := a.anAccount()
	if err != nil {
		return false, err
	}
	issuer, now := Flag(a.args, "service-account-issuer"), time.Now()
	token, err := pki.SignToken(key, map[string]any{
		"iss": issuer, "aud": append(strings.Split(Flag(a.args, "api-audiences"), ","), issuer),
		"sub": "system:serviceaccount:kube-system:" + account.Name,
		"iat": now.Unix(), "nbf": now.Unix(), "exp": now.Add(time.Minute).Unix(),
		"kubernetes.io": map[string]any{
			"namespace": account.Namespace, "serviceaccount": map[string]string{"name": account.Name, "uid": account.UID},
		},
	})
	if err != nil {
		return false, err
	}
	return a.acceptsToken(token)
}

func (a API) acceptsToken(token string) (bool, error) {
	return a.as(tls.Certificate{}, http.Header{"Authorization": {"Bearer " + token}}).authenticates()
}

func (a API) authenticates() (bool, error) {
	switch err := a.get("/version", nil); {
	case errors.Is(err, statusError(http.StatusUnauthorized)):
		return false, nil
	case errors.Is(err, statusError(http.StatusForbidden)):
		return true, nil
	default:
		return err == nil, err
	}
}

// Trial shows this host's servers credentials that it makes in memory, to see which CAs and keys they accept.
type Trial struct {
	paths inventory.KubePaths
	host  kubeplan.Host
	keys  map[pki.KeyID]crypto.Signer
	api   API
	// apiErr is why the API server cannot be asked.
	apiErr error
}

// NewTrial can try the CAs and tokens whose keys it is given.
func NewTrial(paths inventory.KubePaths, host kubeplan.Host, keys map[pki.KeyID]crypto.Signer) Trial {
	t := Trial{paths: paths, host: host, keys: keys}
	if t.api, t.apiErr = LocalAPI(paths); t.apiErr == nil {
		t.api.timeout = 2 * probeTimeout
		t.apiErr = t.api.get("/readyz", nil)
	}
	return t
}

// Rotation tries the CAs and the key in use, and those of an open rotation.
func (t Trial) Rotation(ctx context.Context) map[string]kubeplan.Acceptance {
	servers := map[string]kubeplan.Acceptance{}
	note := func(component string, key pki.KeyID, accepted bool, err error) {
		server := servers[component]
		switch {
		case errors.Is(err, ErrUntried):
		case err != nil:
			server.Problem = err.Error()
		case server.Of == nil:
			server.Of = map[pki.KeyID]bool{key: accepted}
		default:
			server.Of[key] = accepted
		}
		servers[component] = server
	}
	note(kubeplan.APIServer, "", false, cmp.Or(t.apiErr, ErrUntried))
	for _, ca := range kubeplan.CAs {
		for _, cert := range t.host.TrialCAs(ca) {
			accepted, err := t.CA(ctx, ca, cert)
			note(kubeplan.VerifierOf(ca), pki.KeyIDOf(cert.PublicKey), accepted, err)
		}
	}
	for _, key := range t.host.TrialAccountKeys() {
		accepted, err := t.AccountKey(key)
		note(kubeplan.APIServer, key, accepted, err)
	}
	// A token of our own making shows nothing about the key with which the server signs.
	if t.apiErr != nil {
		return servers
	}
	if account, err := t.api.anAccount(); err == nil {
		key, accepted, err := t.api.tryOwnToken(account)
		note(kubeplan.APIServer, key, accepted, err)
		server := servers[kubeplan.APIServer]
		server.Signs = key
		servers[kubeplan.APIServer] = server
	}
	return servers
}

// CA reports whether the server accepts a new login from one edition of the CA.
func (t Trial) CA(ctx context.Context, ca kubeplan.CA, cert *x509.Certificate) (bool, error) {
	key, user := t.keys[pki.KeyIDOf(cert.PublicKey)], handshake.TrialUser
	if key == nil || !pki.ValidAt(cert, time.Now()) {
		return false, ErrUntried
	}
	// The API server lets only certain names speak for other users.
	if allowed, _, _ := strings.Cut(Flag(t.api.args, "requestheader-allowed-names"), ","); ca == kubeplan.FrontProxyCA {
		user = cmp.Or(allowed, user)
	}
	var chain pki.Certs
	if cross := t.host.Materials[kubeplan.CrossFile].Certs; pki.SameCA(cross.Leaf(), cert) {
		chain = cross[:1]
	}
	login, err := handshake.TrialLogin(pki.CA{Cert: cert, Key: key}, user, chain)
	if err != nil {
		return false, err
	}
	return t.Login(ctx, ca, login)
}

// Login reports whether the server that takes the CA's logins accepts this one. For etcd, that is on its client port.
func (t Trial) Login(ctx context.Context, ca kubeplan.CA, login tls.Certificate) (bool, error) {
	if ca != kubeplan.EtcdCA {
		if t.apiErr != nil {
			return false, t.apiErr
		}
		return t.api.acceptsLogin(login, ca == kubeplan.FrontProxyCA)
	}
	etcd := Component{Name: kubeplan.KubeadmEtcd, Paths: t.paths}
	process, running := etcd.Find()
	if !running || len(etcd.Ports(process)) == 0 {
		return false, errors.New("it is not running")
	}
	return handshake.Admits(ctx, state.Endpoint{Address: etcd.Ports(process)[0].Address}, login)
}

// AccountKey reports whether the API server accepts a token from the key.
func (t Trial) AccountKey(key pki.KeyID) (bool, error) {
	if t.keys[key] == nil {
		return false, ErrUntried
	}
	if t.apiErr != nil {
		return false, t.apiErr
	}
	return t.api.acceptsTokenOf(t.keys[key])
}
