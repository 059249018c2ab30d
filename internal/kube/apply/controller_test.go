package apply_test

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"clustercerts/internal/inventory"
	kubeapply "clustercerts/internal/kube/apply"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/kubetest"
	mt "clustercerts/internal/moduletest"
	"clustercerts/internal/signer"
)

// controller plays the role's round for one control plane and the kubeconfigs in its own directory.
type controller struct {
	*kubetest.Host
	t        *testing.T
	dir      string
	declared []inventory.Kubeconfig
	signer   kubeplan.Signer
	outside  signer.Outside
	// ago moves the run into the past.
	ago time.Duration
}

func newController(t *testing.T) *controller {
	c := &controller{Host: kubetest.NewHost(t), t: t, dir: t.TempDir()}
	c.Converge()
	c.declared = []inventory.Kubeconfig{{
		Path: c.dir + "/ci.conf", User: "ci: a #1", Groups: []string{"deployers"}, Validity: inventory.Duration(30 * inventory.Day),
	}}
	return c
}

// run returns the reasons for the controller's changes.
func (c *controller) run() (reasons []string, err error) {
	files, err := kubeapply.SurveyController(c.declared, c.dir+"/admin.conf")
	if err != nil {
		return nil, err
	}
	now := time.Now().Add(-c.ago)
	cluster := kubeplan.Cluster{Nodes: []kubeplan.Node{c.Node()}, Controller: now, First: "cp1", Signer: c.signer, Kubeconfigs: files}
	round, err := kubeplan.NextFor(cluster, kubeplan.Goal{Name: "converge"})
	require.NoError(c.t, err)
	for name, work := range round.Work {
		work.Paths = c.Paths
		round.Work[name] = work
	}
	deliveries, err := exchange(c.t, round, c.outside)
	if err != nil {
		return nil, err
	}
	for name, work := range round.Work {
		_, err := kubeapply.Apply(work, deliveries[name])
		require.NoError(c.t, err)
	}
	for _, fault := range round.Hosts[kubeplan.ControllerName].Findings() {
		reasons = append(reasons, string(fault.Code))
	}
	if round.Undone != nil {
		return reasons, round.Undone
	}
	return reasons, nil
}

// changes requires one run for these reasons, and a second with nothing to do.
func (c *controller) changes(want ...string) {
	c.t.Helper()
	reasons, err := c.run()
	require.NoError(c.t, err)
	require.Equal(c.t, want, reasons)
	before := mt.Tree(c.t, c.dir)
	reasons, err = c.run()
	require.NoError(c.t, err)
	require.Empty(c.t, reasons)
	require.Equal(c.t, before, mt.Tree(c.t, c.dir))
}

// x509 has openssl verify the login of a kubeconfig, and describe it.
func (c *controller) x509(file, options string) string {
	login := "sed -n 's/.*client-certificate-data: //p' " + file + " | base64 -d"
	return mt.Shell(c.t, c.dir, login+" | openssl verify -partial_chain -CAfile "+c.Paths.CertDir+"/ca.crt >&2 && "+
		login+" | openssl x509 -noout "+options)
}

func TestADeclaredKubeconfigFollowsItsEntry(t *testing.T) {
	c := newController(t)
	c.changes("missing")
	assert.Contains(t, c.x509("ci.conf", "-subject"), "O = deployers, CN = ci: a #1")
	assert.Equal(t, "600", mt.Shell(t, c.dir, "stat -c %a ci.conf"))

	key := c.x509("ci.conf", "-pubkey")
	c.declared[0].Groups = nil
	c.changes("wrong_identity")
	assert.NotEqual(t, key, c.x509("ci.conf", "-pubkey"))

	c.declared[0].Validity, c.declared[0].Server = inventory.Duration(2*inventory.Day), "https://api.example.test:443"
	c.changes("life_too_long", "server_differs")
	assert.Contains(t, string(mt.Read(t, c.dir+"/ci.conf")), "server: https://api.example.test:443\n")
	assert.Equal(t, []string{"ci.conf"}, mt.Files(t, c.dir))
	assert.NoDirExists(t, c.dir+"/.clustercerts-backup")
}

func TestADeclaredKubeconfigIsRenewedWhenItIsDue(t *testing.T) {
	c := newController(t)
	c.declared[0].Validity, c.ago = inventory.Duration(12*time.Minute), 10*time.Minute
	c.changes("missing")
	c.ago = 0
	c.changes("renewal_due")
}

func TestKubespraysCopyOfAdminConfIsAdoptedAndKeepsItsNames(t *testing.T) {
	c := newController(t)
	c.declared = nil
	mt.Write(t, c.dir+"/admin.conf", []byte(strings.ReplaceAll(c.Read("kubernetes/admin.conf"), "kubernetes-admin", "admin-of-prod")))
	require.NoError(t, os.Chmod(c.dir+"/admin.conf", 0o600))
	c.changes()

	c.Force = true
	reasons, err := c.run()
	require.NoError(t, err)
	assert.Equal(t, []string{"forced"}, reasons)
	assert.Contains(t, c.x509("admin.conf", "-subject"), "O = kubeadm:cluster-admins, CN = kubernetes-admin")
	assert.Contains(t, string(mt.Read(t, c.dir+"/admin.conf")), "current-context: admin-of-prod@kubernetes")
}

func TestAFileThatIsSomeoneElsesIsLeftAsItIs(t *testing.T) {
	other := kubetest.NewHost(t)
	other.Converge()
	c := newController(t)
	mt.Write(t, c.dir+"/admin.conf", []byte(other.Read("kubernetes/admin.conf")))
	for _, content := range []string{other.Read("kubernetes/admin.conf"), c.Read("kubernetes/admin.conf"), "[etcd]\nnode1\n"} {
		mt.Write(t, c.dir+"/ci.conf", []byte(content))
		before := mt.Tree(t, c.dir)

		reasons, err := c.run()

		require.ErrorContains(t, err, "a path of its own")
		assert.Equal(t, []string{"foreign_certificate"}, reasons)
		assert.Equal(t, before, mt.Tree(t, c.dir))
	}
}

func TestEntriesThatCannotWork(t *testing.T) {
	for words, entries := range map[string][]inventory.Kubeconfig{
		"must be absolute":  {{Path: "ci.conf", User: "a"}},
		"names a directory": {{Path: "/none/", User: "a"}},
		"is not a URL":      {{Path: "/a", User: "a", Server: "192.0.2.1:6443"}},
		"twice":             {{Path: "/none/a", User: "a"}, {Path: "/none//a", User: "b"}},
	} {
		_, err := kubeapply.SurveyController(entries, "")
		require.ErrorContains(t, err, words)
	}
}

func TestANewClusterWaitsForItsCAsAndGetsNoRoot(t *testing.T) {
	c := newController(t)
	require.NoError(t, errors.Join(os.RemoveAll(c.Path("kubernetes")), os.RemoveAll(c.Path("kubelet"))))
	c.Write("kubelet/pki/kubelet.crt", string(mt.NewCA().PEM()))
	c.signer, c.outside = kubeplan.Signer{Intermediates: true}, signer.Outside{Dir: c.dir}

	_, err := c.run()
	require.ErrorContains(t, err, "kube-ca.csr, kube-front-proxy-ca.csr (1825 days)")
	assert.NoFileExists(t, c.Paths.CertDir+"/ca.key")

	mt.Shell(t, c.dir, `openssl req -x509 -nodes -subj /CN=Company -days 3650 -keyout root.key -out root.pem 2>&1
		for name in kube-ca kube-front-proxy-ca; do
			openssl x509 -req -in $name.csr -copy_extensions copy -CA root.pem -CAkey root.key -days 1825 | cat root.pem - >$name.crt
		done 2>&1`)
	_, err = c.run()
	require.NoError(t, err)
	assert.Equal(t, []string{"ca.crt", "ca.key", "front-proxy-ca.crt", "front-proxy-ca.key"}, mt.Files(t, c.Paths.CertDir))
	assert.Equal(t, 1, strings.Count(c.Read("kubernetes/ssl/ca.crt"), "BEGIN"))
	mt.Shell(t, c.Paths.CertDir, "openssl verify -CAfile "+c.dir+"/root.pem ca.crt && openssl x509 -in ca.crt -key ca.key -noout")
}

func TestASignerOfLeavesThatDropsTheGroupsChangesNothing(t *testing.T) {
	c := newController(t)
	mt.Shell(t, c.dir, "cp "+c.Paths.CertDir+"/ca.crt . && mv "+c.Paths.CertDir+"/ca.key .")
	var err error
	c.signer, err = kubeplan.NewSigner(true, "leaves", map[string]string{"ca": c.Read("kubernetes/ssl/ca.crt")}, time.Now())
	require.NoError(t, err)
	sign := "cd " + c.dir + " && openssl x509 -req -copy_extensions copy -CA ca.crt -CAkey ca.key -days $CERT_DAYS"

	c.outside = signer.Outside{Command: sign + ` -subj "/CN=$CERT_CN"`, Timeout: 60}
	_, err = c.run()
	require.ErrorContains(t, err, `in the groups ["deployers"]`)
	assert.NoFileExists(t, c.dir+"/ci.conf")

	c.outside = signer.Outside{Command: sign, Timeout: 60}
	c.changes("missing")
	assert.Contains(t, c.x509("ci.conf", "-subject"), "O = deployers")
}
