package apply

import (
	"context"
	"os"
	"path/filepath"
	"time"

	"clustercerts/internal/files/certstore"
	"clustercerts/internal/observe"
	"clustercerts/internal/pki"
	"clustercerts/internal/service"
	"clustercerts/internal/state"
)

// anchors are where Kubespray copies ca.pem on each family of systems, and what rebuilds the system's bundle there.
var anchors = []struct {
	path    string
	rebuild []string
}{
	{"/usr/local/share/ca-certificates/etcd-ca.crt", []string{"update-ca-certificates"}},
	{"/etc/pki/ca-trust/source/anchors/etcd-ca.crt", []string{"update-ca-trust", "extract"}},
	{"/etc/pki/trust/anchors/etcd-ca.pem", []string{"update-ca-certificates"}},
	{"/etc/ssl/certs/etcd-ca.pem", []string{"update-ca-certificates"}},
}

func trustStore() state.CertFile {
	for _, anchor := range anchors {
		if file, _ := observe.Cert(anchor.path); file.Exists && file.Link == "" {
			return file
		}
	}
	return state.CertFile{}
}

func writeTrustStore(path string, certs pki.Certs) error {
	store, err := certstore.Open(filepath.Dir(path), certstore.Self)
	if err != nil {
		return err
	}
	defer store.Close()
	// With no backup: the system would take one in this directory for a CA to trust.
	name := filepath.Base(path)
	if err := store.Overwrite(name, certs.PEM(), 0o640); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	for _, anchor := range anchors {
		if anchor.path == path {
			// env finds the program even where sudo's PATH has no sbin.
			_, err = service.Run(ctx, []string{"PATH=" + os.Getenv("PATH") + ":/usr/sbin:/sbin"}, "env", anchor.rebuild...)
		}
	}
	return err
}

// TrustStoreDir is the directory of Kubespray's copy of the CA, or "." where there is none.
func TrustStoreDir() string { return filepath.Dir(trustStore().Path) }
