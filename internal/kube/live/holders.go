package live

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/kubeconfig"
	"clustercerts/internal/pki"
)

// The objects that may have a caBundle, by what kubectl calls them.
var bundleHolders = [][2]string{
	{"validatingwebhookconfiguration", "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"},
	{"mutatingwebhookconfiguration", "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"},
	{"apiservice", "/apis/apiregistration.k8s.io/v1/apiservices"},
	{"customresourcedefinition", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"},
}

type webhook struct{ ClientConfig struct{ CABundle []byte } }

type bundleHolder struct {
	Metadata metadata
	Webhooks []webhook
	Spec     struct {
		CABundle   []byte
		Conversion struct{ Webhook webhook }
	}
}

type secret struct {
	Metadata metadata
	Type     string
	Data     map[string][]byte
}

// Holders reads the Secrets and the caBundles, and keeps what they have of the host's cluster. That is no key and no token.
func (a API) Holders(host kubeplan.Host) (kubeplan.Objects, error) {
	const ofEachSort = 1000
	objects := kubeplan.Objects{Secrets: map[string]pki.KeyID{}, Typha: map[string]pki.Certs{}}
	objects.JoinSecrets = map[string]time.Time{}
	counts, soon := map[string]int{}, time.Now().Add(kubeplan.HolderNotice)
	note := func(resource string, of metadata, certs pki.Certs) {
		holder, isOne := host.Holding(kubeplan.Holder{Resource: resource, Namespace: of.Namespace, Name: of.Name}, certs)
		sort := fmt.Sprint(resource, holder.SignedBy, holder.Trusts, holder.Orphaned, holder.Ends.Before(soon))
		if counts[sort]++; isOne && counts[sort] <= ofEachSort {
			objects.Holders = append(objects.Holders, holder)
		}
	}
	err := each(a, "/api/v1/secrets", "type!=helm.sh/release.v1", func(s secret) {
		id := s.Metadata.Namespace + "/" + s.Metadata.Name
		switch certs := s.certs(); {
		case s.letsJoin():
			objects.JoinSecrets[id] = s.Metadata.CreationTimestamp
		case s.Type == "kubernetes.io/service-account-token": // Kubernetes keeps its ca.crt current.
			objects.Secrets[id] = pki.TokenKey(s.Data["token"])
		case kubeplan.IsTyphas(s.Metadata.Namespace, s.Metadata.Name) && kubeplan.SaysOnly(certs.Leaf(), s.Metadata.Name):
			objects.Typha[id] = certs
		case len(certs) > 0:
			note("secret", s.Metadata, certs)
		}
	})
	for _, sort := range bundleHolders {
		err = errors.Join(err, each(a, sort[1], "", func(h bundleHolder) {
			bundles := []string{string(h.Spec.CABundle)}
			for _, hook := range append(h.Webhooks, h.Spec.Conversion.Webhook) {
				bundles = append(bundles, string(hook.ClientConfig.CABundle))
			}
			for _, bundle := range slices.Compact(slices.Sorted(slices.Values(bundles))) {
				certs, _ := pki.ParseCerts([]byte(bundle))
				note(sort[0], h.Metadata, certs)
			}
		}))
	}
	return objects, err
}

// certs are those in any of its entries, also within a kubeconfig.
func (s secret) certs() (all pki.Certs) {
	for _, key := range slices.Sorted(maps.Keys(s.Data)) {
		texts := [][]byte{s.Data[key]}
		if bytes.Contains(s.Data[key], []byte("current-context")) {
			if file, err := kubeconfig.Parse(s.Data[key]); err == nil {
				for _, context := range file.Contexts() {
					texts = append(texts, context.Cert().Data, context.CA().Data)
				}
			}
		}
		for _, text := range texts {
			certs, _ := pki.ParseCerts(text)
			all = append(all, certs...)
		}
	}
	return all
}

// RenewSecret puts a pair into a Secret of the type tls, if that still has the certificate with the serial.
func (a API) RenewSecret(id, serial string, certs pki.Certs, key []byte) error {
	var found secret
	at := secretPath(id)
	err := a.get(at, &found)
	if err == nil && pki.Serial(found.certs().Leaf()) != serial {
		err = errors.New("it changed during this run")
	}
	if err == nil {
		version := map[string]string{"resourceVersion": found.Metadata.ResourceVersion}
		err = a.call(http.MethodPatch, at, map[string]any{"metadata": version,
			"data": map[string][]byte{"tls.crt": certs.PEM(), "tls.key": key}}, nil)
	}
	if err != nil {
		return fmt.Errorf("cannot write the Secret %s: %w\nhint: run again", id, err)
	}
	return nil
}
