package etcdtest

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// StockCerts has openssl make Kubespray's kind of certificate in dir, for each name such as
// "member-e1". sans is in openssl's notation. The CA in dir signs; it is created if there is none.
func StockCerts(t testing.TB, dir, sans string, names ...string) {
	t.Helper()
	_, err := output(exec.Command(projectFile(t, "test/etcd/stock-certs.sh"), append([]string{dir, sans}, names...)...))
	must(t, err)
}

// NewCA returns a directory with an unrelated ca.pem and ca-key.pem, under the same subject as every stock CA.
func NewCA(t testing.TB) string {
	t.Helper()
	dir := t.TempDir()
	StockCerts(t, dir, "DNS:localhost")
	return dir
}

// InstallStockCerts gives every member the CA, its key, and all members' member and admin pairs.
// Called again, it issues new leaves under the same CA.
func (c *Cluster) InstallStockCerts() {
	c.t.Helper()
	c.installStockCerts(c.Members)
}

func (c *Cluster) installStockCerts(members []*Member) {
	c.t.Helper()
	sans := "DNS:localhost"
	for _, m := range c.Members {
		sans += ",DNS:" + m.Name
	}
	sans += ",DNS:etcd.kube-system.svc.cluster.local,DNS:etcd.kube-system.svc,DNS:etcd.kube-system,DNS:etcd"
	sans += ",IP:127.0.0.1,IP:127.0.0.1,IP:::1"
	var names []string
	for _, m := range members {
		names = append(names, "member-"+m.Name, "admin-"+m.Name)
	}
	source := filepath.Join(c.Dir, "stock")
	StockCerts(c.t, source, sans, names...)

	files, err := os.ReadDir(source)
	must(c.t, err)
	for _, m := range members {
		must(c.t, os.MkdirAll(m.CertDir, 0o700))
		for _, file := range files {
			content, err := os.ReadFile(filepath.Join(source, file.Name()))
			must(c.t, err)
			must(c.t, os.WriteFile(m.File(file.Name()), content, 0o640))
		}
	}
}
