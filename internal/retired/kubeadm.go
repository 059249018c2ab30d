package retired

import (
	"crypto/rand"
	"encoding/hex"
	"regexp"
	"slices"
	"strings"

	"clustercerts/internal/files"
	"clustercerts/internal/files/certstore"
	"clustercerts/internal/job"
	kubelive "clustercerts/internal/kube/live"
)

// Joining is the inventory's certificate key and fixed token, either of which may be "", and the digests of those that are spent.
type Joining struct {
	CertificateKey, Token string
	Spent                 []string
}

// IsSpent reports a secret that a job has retired.
func (j Joining) IsSpent(secret string) bool { return slices.Contains(j.Spent, job.Digest(secret)) }

// SpentVariables are those that the operator has to change, or Kubespray would put their values back.
func (j Joining) SpentVariables() (names []string) {
	if j.IsSpent(j.CertificateKey) {
		names = append(names, "kubeadm_certificate_key")
	}
	if j.IsSpent(j.Token) {
		names = append(names, "kubeadm_token")
	}
	return names
}

// Replace takes the spent secrets out of kubeadm's configuration, keeps no backup, and reports whether there was a change to make.
func (j Joining) Replace(path string, checkMode bool) (changed bool, err error) {
	config, _, err := certstore.Read(path)
	if err != nil || j.replaced(string(config)) == string(config) {
		return false, err
	}
	if checkMode {
		return true, nil
	}
	var executor files.Executor
	defer executor.Close()
	return true, executor.Edit(path, func(store *certstore.Store, name string) error {
		return store.Overwrite(name, []byte(j.replaced(string(config))), 0o600)
	})
}

func (j Joining) replaced(config string) string {
	random := strings.ToLower(rand.Text())
	config = j.put(config, kubelive.BootstrapToken, j.Token, random[:6]+"."+random[6:22])
	return j.put(config, kubelive.CertificateKey, j.CertificateKey, NewCertificateKey())
}

// put prefers the inventory's value, since scale.yml uploads under the host's and downloads with the inventory's.
func (j Joining) put(config string, setting *regexp.Regexp, given, random string) string {
	return setting.ReplaceAllStringFunc(config, func(text string) string {
		found := setting.FindStringSubmatch(text)
		switch wanted := found[1] + given; {
		case !j.IsSpent(given) && setting.FindString(wanted) == wanted:
			return wanted
		case j.IsSpent(found[2]):
			return found[1] + random
		default:
			return text
		}
	})
}

// NewCertificateKey is of the form that kubeadm takes.
func NewCertificateKey() string {
	key := make([]byte, 32)
	_, _ = rand.Read(key) // It never fails.
	return hex.EncodeToString(key)
}
