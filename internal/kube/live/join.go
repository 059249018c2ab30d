package live

import (
	"errors"
	"fmt"
	"net/http"
	"path"
	"path/filepath"
	"regexp"
	"time"

	"clustercerts/internal/inventory"
	"clustercerts/internal/job"
)

// How kubeadm's configuration spells its two secrets, in YAML or JSON. The second group is the value.
var (
	CertificateKey = regexp.MustCompile(`(\bcertificateKey["']?:\s*["']?)([0-9a-fA-F]{64})\b`)
	BootstrapToken = regexp.MustCompile(`(\btoken["']?:\s*["']?)([a-z0-9]{6}\.[a-z0-9]{16})\b`)
)

// KubeadmConfig is the file from which Kubespray has kubeadm upload the CAs' keys.
func KubeadmConfig(paths inventory.KubePaths) string {
	return filepath.Join(paths.ConfigDir, "kubeadm-config.yaml")
}

// JoinSecrets has the digest of each secret in that file.
func JoinSecrets(paths inventory.KubePaths) (digests []string) {
	config := string(read(KubeadmConfig(paths)))
	for _, setting := range []*regexp.Regexp{CertificateKey, BootstrapToken} {
		for _, found := range setting.FindAllStringSubmatch(config, -1) {
			digests = append(digests, job.Digest(found[2]))
		}
	}
	return digests
}

func (s secret) letsJoin() bool {
	return s.Metadata.Namespace == "kube-system" && (s.Type == "bootstrap.kubernetes.io/token" || s.Metadata.Name == "kubeadm-certs")
}

func secretPath(id string) string {
	return "/api/v1/namespaces/" + path.Dir(id) + "/secrets/" + path.Base(id)
}

// DeleteSecret takes namespace/name. A token may end by itself meanwhile, and the uploaded keys go with theirs.
func (a API) DeleteSecret(id string) error {
	if err := a.call(http.MethodDelete, secretPath(id), nil, nil); err != nil && !errors.Is(err, statusError(http.StatusNotFound)) {
		return fmt.Errorf("cannot delete the Secret %s: %w\nhint: delete it with kubectl, and run again", id, err)
	}
	return nil
}

// RenewToken takes the token out of a service account's Secret, and waits for the controller manager to put in another.
func (a API) RenewToken(id string) error {
	err := a.call(http.MethodPatch, secretPath(id), map[string]any{"data": map[string]any{"token": nil}}, nil)
	if err == nil {
		err = Await(2*time.Minute, func() error {
			var found secret
			if err := a.get(secretPath(id), &found); err != nil || len(found.Data["token"]) > 0 {
				return err
			}
			return errors.New("the controller manager has made none")
		})
	}
	if err != nil && !errors.Is(err, statusError(http.StatusNotFound)) {
		return fmt.Errorf("cannot have a new token made in the Secret %s: %w\nhint: see to that Secret, and run again", id, err)
	}
	return nil
}
