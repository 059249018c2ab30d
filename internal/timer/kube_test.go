package timer

import (
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"clustercerts/internal/audit"
	"clustercerts/internal/inventory"
	kubeapply "clustercerts/internal/kube/apply"
	kubeplan "clustercerts/internal/kube/plan"
	. "clustercerts/internal/moduletest"
	"clustercerts/internal/observe"
	"clustercerts/internal/pki"
	"clustercerts/internal/report/history"
)

// controlPlane has files that a playbook made some time ago, and no process.
type controlPlane struct {
	*run
	t    *testing.T
	root string
}

func newControlPlane(t *testing.T, age time.Duration) controlPlane {
	root := t.TempDir()
	c := controlPlane{t: t, root: root, run: &run{out: t.Output(), vars: audit.Settings{Kube: inventory.Kube{
		Host: inventory.Host{Name: "cp1", Groups: []string{"kube_control_plane"}}, KeyAlgorithm: "ECDSA-P256",
		Validity: inventory.Duration(365 * Day), Port: 6443, DNSDomain: "cluster.local", ServiceAddresses: "10.233.0.0/18",
	}}}}
	c.Unattended, c.machine, c.replaced = true, quietMachine{}, replaced{}
	c.paths = inventory.KubePaths{ConfigDir: root, CertDir: root + "/ssl", KubeletDir: root + "/kubelet", RootKubeconfig: root + "/config"}
	for _, name := range []string{"ca", "front-proxy-ca"} {
		ca := NewCA(Valid(-1000*Day, 3650*Day))
		Write(t, root+"/ssl/"+name+".crt", ca.PEM())
		Write(t, root+"/ssl/"+name+".key", ca.KeyPEM())
	}
	Write(t, root+"/manifests/kube-apiserver.yaml")
	Write(t, root+"/manifests/kube-scheduler.yaml")
	Write(t, root+"/kubelet.env", []byte(`KUBELET_HOSTNAME="--hostname-override=cp1"`))
	Write(t, root+"/kubelet.conf", []byte(`{"current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
		"clusters": [{"name": "c", "cluster": {"server": "https://lb.example.test"}}],
		"users": [{"name": "u", "user": {"client-certificate": "gone.pem", "client-key": "gone.pem"}}]}`))
	c.issueAll(time.Now().Add(-age))
	// The kubelet names its own files by date.
	Shell(t, root, `cp admin.conf config; cd kubelet/pki
		mv kubelet-client-clustercerts.pem kubelet-client-2020.pem; ln -sf "$PWD/kubelet-client-2020.pem" kubelet-client-current.pem`)
	return c
}

func (c controlPlane) issueAll(then time.Time) {
	round, err := kubeplan.Next(kubeplan.Cluster{Nodes: []kubeplan.Node{{Variables: c.vars.Kube, Observed: c.observe()}}, Controller: then})
	require.NoError(c.t, err)
	work := round.Work["cp1"]
	work.Paths = c.paths
	delivery, err := kubeapply.SignHere(round.Targets[0], work)
	require.NoError(c.t, err)
	_, err = kubeapply.Apply(work, delivery)
	require.NoError(c.t, err)
}

func (c controlPlane) observe() *kubeplan.Host {
	seen, err := observe.KubeFiles(c.paths)
	require.NoError(c.t, err)
	return &seen
}

func TestEveryExpiredCredentialKeepsItsKeyAndNames(t *testing.T) {
	c := newControlPlane(t, 400*Day)
	c.vars.Kube.SupplementaryNames = []string{"new.test"}
	before, files := c.observe(), Tree(t, c.root)

	_, err := c.renewKube(c.observe())

	require.NoError(t, err)
	assert.Empty(t, c.left)
	after := c.observe()
	require.Len(t, before.Credentials, 6)
	for name, old := range before.Credentials {
		now := after.Credentials[name]
		assert.True(t, now.Key.ID.Fits(now.Leaf()) && pki.ValidAt(now.Leaf(), time.Now()), name)
		assert.Equal(t, old.Key.ID, now.Key.ID, name)
		assert.Equal(t, old.Leaf().RawSubject, now.Leaf().RawSubject, name)
		assert.ElementsMatch(t, pki.NamesOf(old.Leaf()), pki.NamesOf(now.Leaf()), name)
	}
	Shell(t, c.root, "openssl verify -no-CApath -CAfile ssl/ca.crt ssl/apiserver.crt kubelet/pki/kubelet-client-current.pem")
	assert.Equal(t, Read(t, c.root+"/admin.conf"), Read(t, c.root+"/config"))
	renewed := Tree(t, c.root)
	for _, name := range []string{"/ssl/ca.crt", "/ssl/ca.key", "/ssl/apiserver.key"} {
		assert.Equal(t, files[name], renewed[name], name)
	}

	_, err = c.renewKube(c.observe())
	require.NoError(t, err)
	assert.Equal(t, renewed, Tree(t, c.root))
}

func TestALostKeyOfKubernetesIsRebuiltInItsOwnKind(t *testing.T) {
	for _, lost := range []string{"apiserver.key", "apiserver.key apiserver.crt"} {
		c := newControlPlane(t, Day)
		c.Unattended, c.vars.Kube.KeyAlgorithm = false, "RSA-2048" // as on a host with no timer
		Shell(t, c.root+"/ssl", "rm "+lost)
		_, err := c.renewKube(c.observe())
		require.NoError(t, err)
		assert.Contains(t, Shell(t, c.root, "openssl pkey -in ssl/apiserver.key -noout -text_pub"), "P-256", lost)
	}
}

func TestALostKubeconfigIsNotMadeAnew(t *testing.T) {
	c := newControlPlane(t, Day)
	require.NoError(t, os.Remove(c.root+"/admin.conf"))
	before := Tree(t, c.root)

	_, err := c.renewKube(c.observe())

	require.NoError(t, err)
	assert.Contains(t, fmt.Sprint(c.left), "admin.conf: it does not exist (missing)")
	assert.Equal(t, before, Tree(t, c.root))
}

func TestWithoutOneCAsKeyTheRestIsRenewedAndTheRunFails(t *testing.T) {
	c := newControlPlane(t, 260*Day)
	require.NoError(t, os.Remove(c.root+"/ssl/ca.key"))

	_, err := c.renewKube(c.observe())

	require.ErrorContains(t, err, "apiserver.crt: it ends on")
	Shell(t, c.root, "openssl x509 -checkend 30000000 -in ssl/front-proxy-client.crt")
}

func TestItStandsAsideForARotationOfKubernetesCAs(t *testing.T) {
	c := newControlPlane(t, 400*Day)
	Write(t, c.root+"/ssl/rotation.json", []byte(`{"began": "2026-01-01T00:00:00Z"}`))
	before := Tree(t, c.root)

	require.ErrorContains(t, c.renew(audit.Observation{Kube: c.observe()}), "rotate_kube_ca.yml")

	assert.Equal(t, before, Tree(t, c.root))
}

func TestAPersonGetsEachKindOfDamageRebuiltWithItsNames(t *testing.T) {
	c := newControlPlane(t, 300*Day)
	c.vars.Kube.SupplementaryNames, c.vars.Kube.Force = []string{"api.example.test"}, true
	c.issueAll(time.Now().Add(-300 * Day))
	c.issueAll(time.Now())
	c.vars.Kube.SupplementaryNames, c.vars.Kube.Force, c.Unattended = nil, false, false
	Shell(t, c.root, `rm admin.conf kubelet/pki/*; echo junk >ssl/apiserver.crt; truncate -s 90 scheduler.conf
		cp ssl/apiserver.key ssl/front-proxy-client.key`)

	_, err := c.renewKube(c.observe())

	require.NoError(t, err)
	assert.Empty(t, c.left)
	for name, credential := range c.observe().Credentials {
		assert.True(t, credential.Key.ID.Fits(credential.Leaf()), name)
	}
	Shell(t, c.root, "openssl verify -no-CApath -CAfile ssl/ca.crt -verify_hostname api.example.test ssl/apiserver.crt")
}

func TestCheckModePredictsEachFileThatIsThenWritten(t *testing.T) {
	c := newControlPlane(t, 400*Day)
	before := Tree(t, c.root)
	c.Check = true
	_, err := c.renewKube(c.observe())
	require.NoError(t, err)
	require.Equal(t, before, Tree(t, c.root))

	var predicted, written []string
	for _, step := range c.predicted {
		predicted = append(predicted, step.Subject)
	}
	c.Check = false
	stop := history.Recorder{Path: t.TempDir() + "/history", Tell: func(e history.Entry) { written = append(written, e.What) }}.Start()
	_, err = c.renewKube(c.observe())
	require.NoError(t, errors.Join(err, stop()))
	assert.ElementsMatch(t, written, predicted)
}

func TestALoginThatTheKubeletGotUnderAWrongClockIsMended(t *testing.T) {
	c := newControlPlane(t, Day)
	ca, err := tls.LoadX509KeyPair(c.root+"/ssl/ca.crt", c.root+"/ssl/ca.key")
	require.NoError(t, err)
	login := Pair{Cert: ca.Leaf, Key: ca.PrivateKey.(crypto.Signer)}.Leaf("", Valid(200*Day, 565*Day), func(cert *x509.Certificate) {
		cert.Subject = pkix.Name{CommonName: "system:node:cp1", Organization: []string{"system:nodes"}}
	})
	Write(t, c.root+"/kubelet/pki/kubelet-client-2020.pem", login.PEM(), login.KeyPEM())

	_, err = c.renewKube(c.observe())

	require.NoError(t, err)
	assert.Empty(t, c.left)
	Shell(t, c.root, "openssl verify -no-CApath -CAfile ssl/ca.crt kubelet/pki/kubelet-client-current.pem")
}

func TestADamagedCAIsNoSilentSuccess(t *testing.T) {
	c := newControlPlane(t, Day)
	Write(t, c.root+"/ssl/front-proxy-ca.crt", nil)

	_, _ = c.renewKube(c.observe())

	assert.Contains(t, fmt.Sprint(c.left), "front-proxy-ca.crt is missing or is not the cluster's CA")
}
