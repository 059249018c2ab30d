package live

import (
	"cmp"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"clustercerts/internal/handshake"
	"clustercerts/internal/inventory"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/pki"
)

// ErrNoRequest says that the API would not take or approve a request, which shows nothing about the signer.
var ErrNoRequest = errors.New("the API did not take a signing request")

// tryOwnToken asks the API server for a token, and logs in with it. Nothing is stored.
func (a API) tryOwnToken(account metadata) (key pki.KeyID, accepted bool, err error) {
	var answer struct{ Status struct{ Token string } }
	request := map[string]any{"spec": map[string]int{"expirationSeconds": 600}}
	if a.call(http.MethodPost, "/api/v1/namespaces/kube-system/serviceaccounts/"+account.Name+"/token", request, &answer) != nil {
		return "", false, ErrUntried
	}
	accepted, err = a.acceptsToken(answer.Status.Token)
	return pki.TokenKey([]byte(answer.Status.Token)), accepted, err
}

// SignsRequests is false for a controller manager that is told not to.
func SignsRequests(paths inventory.KubePaths) bool {
	controllers := strings.Split(cmp.Or(Flag(Component{Name: kubeplan.ControllerManager, Paths: paths}.Args(), "controllers"), "*"), ",")
	has := func(sign string) bool {
		return slices.Contains(controllers, sign+"csrsigning") ||
			slices.Contains(controllers, sign+"certificatesigningrequest-signing-controller")
	}
	return has("") || slices.Contains(controllers, "*") && !has("-")
}

// TrySigner has the controller manager sign a login that lasts ten minutes, and logs in with it. Its key is only in memory.
func (a API) TrySigner(signer string) error {
	const requests, patience = "/apis/certificates.k8s.io/v1/certificatesigningrequests", 3 * time.Minute
	identity := pki.Identity{CommonName: handshake.TrialUser}
	if signer == kubeplan.KubeletSigner {
		identity = pki.Identity{CommonName: "system:node:" + handshake.TrialUser,
			Organization: kubeplan.KindNamed(kubeplan.KubeletConf).Organization}
	}
	key, err := pki.NewKey(pki.KeySpec{Type: "ecdsa"})
	if err != nil {
		return err
	}
	der, err := x509.CreateCertificateRequest(rand.Reader,
		&x509.CertificateRequest{Subject: pkix.Name{CommonName: identity.CommonName, Organization: identity.Organization}}, key)
	if err != nil {
		return err
	}
	var request struct {
		Metadata metadata
		Status   struct{ Certificate []byte }
	}
	err = a.call(http.MethodPost, requests, map[string]any{
		"metadata": map[string]string{"generateName": handshake.TrialUser + "-"},
		"spec": map[string]any{
			"request": pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der}), "signerName": signer,
			"usages": []string{"digital signature", "client auth"}, "expirationSeconds": 600,
		},
	}, &request)
	at := requests + "/" + request.Metadata.Name
	if err == nil {
		// One that a killed run leaves is cleared away by Kubernetes.
		defer func() { _ = a.call(http.MethodDelete, at, nil, nil) }()
		approval := []map[string]string{{"type": "Approved", "status": "True", "reason": "Trial"}}
		err = a.call(http.MethodPatch, at+"/approval", map[string]any{"status": map[string]any{"conditions": approval}}, nil)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrNoRequest, err)
	}
	var certs pki.Certs
	if Await(patience, func() (err error) {
		if err = a.get(at, &request); err == nil {
			certs, err = pki.ParseCerts(request.Status.Certificate)
		}
		return err
	}) != nil {
		return fmt.Errorf("it has signed nothing for %s in %s", signer, patience)
	}
	accepted, err := a.acceptsLogin(tls.Certificate{Certificate: [][]byte{certs.Leaf().Raw}, PrivateKey: key}, false)
	if err == nil && !accepted {
		err = fmt.Errorf("the API server turns away what it signs for %s, as %q", signer, certs.Leaf().Issuer)
	}
	return err
}
