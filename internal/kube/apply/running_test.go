package apply_test

import (
	"bytes"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	kubeapply "clustercerts/internal/kube/apply"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/kubetest"
	mt "clustercerts/internal/moduletest"
	"clustercerts/internal/observe"
	"clustercerts/internal/rules"
	"clustercerts/internal/signer"
)

// pod writes a manifest. The container has the host's directory kubernetes as /in.
func pod(h *kubetest.Host, file, name string, command ...string) {
	manifest, _ := json.Marshal(map[string]any{"metadata": map[string]string{"name": name}, "spec": map[string]any{
		"containers": []any{map[string]any{"command": command, "volumeMounts": []any{map[string]string{"name": "all", "mountPath": "/in"}}}},
		"volumes":    []any{map[string]any{"name": "all", "hostPath": map[string]string{"path": h.Paths.ConfigDir}}},
	}})
	h.Write("kubernetes/manifests/"+file, string(manifest))
}

func verdict(h *kubetest.Host) kubeplan.Verdict {
	return kubeplan.Judge([]kubeplan.Node{h.Node()}, time.Now()).Hosts["cp1"]
}

func said(h *kubetest.Host) string { return fmt.Sprint(verdict(h).Findings()) }

const companyCert = `openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=company \
		-keyout company.key -out company.crt 2>&1
	openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=api -days 1 -CA company.crt -CAkey company.key \
		-addext subjectAltName=DNS:api.example.test -addext basicConstraints=CA:FALSE -keyout public.key -out public.crt 2>&1`

func TestAFlagsCertificateIsRenewedWhereItLiesIfItIsOursAndOnlyReportedIfNot(t *testing.T) {
	h := kubetest.NewHost(t)
	h.Converge()
	mt.Shell(t, h.Paths.ConfigDir, companyCert+"\ncp ssl/apiserver.crt own.crt; cp ssl/apiserver.key own.key")
	pod(h, "kube-apiserver.yaml", "api", "kube-apiserver", "--tls-cert-file=/in/own.crt", "--tls-private-key-file", "/in/own.key",
		"--tls-sni-cert-key=/in/public.crt,/in/public.key:api.example.test", "--oidc-ca-file=/etc/in/its/image.crt")
	own, public := h.Read("kubernetes/own.crt"), h.Read("kubernetes/public.crt")

	h.Force = true
	h.Converge()

	assert.NotEqual(t, own, h.Read("kubernetes/own.crt"))
	mt.Shell(t, h.Paths.ConfigDir, "openssl verify -CAfile ssl/ca.crt own.crt")
	assert.Equal(t, public, h.Read("kubernetes/public.crt"))
	assert.Regexp(t, `public.crt: "CN=api" ends on .* --tls-sni-cert-key of kube-apiserver names it \(their_file\)`, said(h))
	assert.NotContains(t, said(h), "image.crt")
}

func TestAStaticPodIsKnownByWhatItRunsAndTheLastFileWins(t *testing.T) {
	h := kubetest.NewHost(t)
	h.Converge()
	pod(h, "manager.yaml", "manager", "/bin/kube-controller-manager", "--cluster-signing-cert-file=")
	pod(h, "manager.yaml.bak", "manager", "/bin/kube-controller-manager", "--cluster-signing-cert-file=/in/ssl/ca.crt")
	pod(h, ".manager.yaml.swp", "manager", "/bin/kube-controller-manager")
	pod(h, "vip.json", "vip", "kube-vip", "manager")
	pod(h, "tunnel.yaml", "tunnel", "tunnel", "--login=/in/admin.conf")

	seen, err := observe.Kube(h.Paths)

	require.NoError(t, err)
	assert.Equal(t, []kubeplan.Named{{
		Component: kubeplan.ControllerManager, Option: "cluster-signing-cert-file", Path: h.Path("kubernetes/ssl/ca.crt"), Holds: "ca.crt",
	}}, rules.Filter(seen.Named, func(n kubeplan.Named) bool { return n.Component == kubeplan.ControllerManager }))
	assert.Len(t, seen.Components[kubeplan.ControllerManager].Manifests, 2)
	assert.Contains(t, seen.Components, kubeplan.KubeVIP)
	assert.Equal(t, []kubeplan.Guest{{Manifest: h.Path("kubernetes/manifests/tunnel.yaml"), Files: []string{kubeplan.AdminConf}}}, seen.Guests)
}

// addContext makes a context current that has this cluster and this user.
func addContext(h *kubetest.Host, file, cluster, user string) {
	text := strings.Replace(h.Read(file), "clusters:\n", "clusters:\n- {name: added, cluster: {"+cluster+"}}\n", 1)
	text = strings.Replace(text, "users:\n", "users:\n- {name: added, user: {"+user+"}}\n", 1)
	text = strings.Replace(text, "contexts:\n", "contexts:\n- {name: added, context: {cluster: added, user: added}}\n", 1)
	h.Write(file, regexp.MustCompile("current-context: .*").ReplaceAllString(text, "current-context: added"))
}

func fields(text string, names ...string) (found string) {
	for _, name := range names {
		found += regexp.MustCompile(name+"-data: \\S+").FindString(text) + ", "
	}
	return strings.TrimSuffix(found, ", ")
}

func TestAKubeconfigIsMoreThanItsCurrentContext(t *testing.T) {
	other := kubetest.NewHost(t)
	other.Converge()
	theirs := other.Read("kubernetes/admin.conf")
	for name, user := range map[string]string{
		"a login plugin": "exec: {command: sso}", "another cluster": fields(theirs, "client-certificate", "client-key"),
	} {
		h := kubetest.NewHost(t)
		h.Converge()
		before := h.Node().Observed.Credentials[kubeplan.AdminConf].Leaf()
		addContext(h, "kubernetes/admin.conf", "server: 'https://other.example.test', "+fields(theirs, "certificate-authority"), user)

		h.Force = true
		h.Converge()

		after := h.Node().Observed.Credentials[kubeplan.AdminConf].Leaf()
		assert.True(t, !after.Equal(before) && bytes.Equal(after.RawSubjectPublicKeyInfo, before.RawSubjectPublicKeyInfo), name)
		for _, kept := range []string{user, fields(theirs, "certificate-authority"), "current-context: added"} {
			assert.Contains(t, h.Read("kubernetes/admin.conf"), kept, name)
		}
	}

	h := kubetest.NewHost(t)
	h.Converge()
	theirs = strings.Replace(theirs, "127.0.0.1", "other.example.test", 1)
	h.Write("kubernetes/admin.conf", theirs)
	h.Force = true
	h.Converge()
	assert.Equal(t, theirs, h.Read("kubernetes/admin.conf"))
	assert.Contains(t, said(h), "it has only other clusters' logins")
}

func TestAContextGoesOnTrustingACompanysCA(t *testing.T) {
	h := kubetest.NewHost(t)
	h.Converge()
	mt.Shell(t, h.Paths.ConfigDir, companyCert)
	company := "certificate-authority-data: " + base64.StdEncoding.EncodeToString([]byte(h.Read("kubernetes/company.crt")))
	admin := h.Read("kubernetes/admin.conf")
	h.Write("config", admin)
	addContext(h, "config", "server: 'https://api.example.test', "+company, fields(admin, "client-certificate", "client-key"))
	before := h.Read("config")
	pod(h, "kube-apiserver.yaml", "api", "kube-apiserver", "--tls-sni-cert-key=/in/public.crt,/in/public.key")

	h.Converge()
	assert.Equal(t, before, h.Read("config"))

	pod(h, "kube-apiserver.yaml", "api", "kube-apiserver")
	h.Converge()
	assert.Len(t, h.Node().Observed.Kubeconfigs[0].Contexts[0].CA, 2, "where nothing shows who serves that name, ours is added")
}

func TestADeclaredKubeconfigThatCouldNotConnectIsNotWritten(t *testing.T) {
	c := newController(t)
	c.changes("missing")
	before := mt.Tree(t, c.dir)
	pod(c.Host, "kube-apiserver.yaml", "api", "kube-apiserver", "--tls-cert-file=/in/ssl/apiserver.crt",
		"--tls-private-key-file=/in/ssl/apiserver.key")

	c.declared[0].Server = "https://unnamed.example.test"
	for range 2 {
		_, err := c.run()
		require.ErrorContains(t, err, "no certificate of the API servers has the name unnamed.example.test")
	}

	server := apiServer(t, c.Host, func(*x509.Certificate) bool { return false })
	change := kubeplan.Change{Path: c.dir + "/ci.conf", User: "ci", Server: server.URL}
	_, err := kubeapply.Apply(kubeplan.Work{OnController: true, Running: true, Changes: []kubeplan.Change{change}}, signer.Delivery{})
	requireNotWorking(t, err, "refusing to write")
	assert.Equal(t, before, mt.Tree(t, c.dir))
}

func TestAServersErrorIsNoProofOfALogin(t *testing.T) {
	t.Parallel()
	h := kubetest.NewHost(t)
	apiServer(t, h, nil).Config.Handler = http.HandlerFunc(func(w http.ResponseWriter,
		_ *http.Request) {
		w.WriteHeader(http.StatusBadGateway)
	})

	connected, silent, err := kubeapply.Check(kubeplan.Check{Paths: h.Paths, Logins: []string{kubeplan.AdminConf}})

	require.NoError(t, err)
	assert.Zero(t, connected)
	assert.Contains(t, silent[0], "502")
}

func TestASettingsFileThatWasCutShortIsUnfitAndOneWithARepeatedKeyIsNot(t *testing.T) {
	h := kubetest.NewHost(t)
	pod(h, "kube-apiserver.yaml", "api", "kube-apiserver", "--encryption-provider-config=/in/settings.yaml")
	whole := "apiVersion: v1\nkind: EncryptionConfiguration\nresources:\n- resources: [secrets]\n" +
		"  providers:\n  - secretbox:\n      keys:\n      - secret: " + base64.StdEncoding.EncodeToString(make([]byte, 32))
	unfit := func(text string) bool {
		h.Write("kubernetes/settings.yaml", text)
		return len(h.Node().Observed.Unfit(kubeplan.APIServer, time.Now())) > 0
	}

	assert.False(t, unfit("apiVersion: v0\n"+whole))
	for _, end := range []string{"apiVersion", "kind", "providers", "  - secretbox", "keys", "- secret:", "AAAA"} {
		assert.True(t, unfit(whole[:strings.LastIndex(whole, end)]), end)
	}
}

func TestASecondSchedulerIsAGuestAndTheFirstsSettingsNameItsLogin(t *testing.T) {
	h := kubetest.NewHost(t)
	h.Converge()
	h.Write("kubernetes/own.conf", h.Read("kubernetes/scheduler.conf"))
	h.Write("kubernetes/settings.yaml", "kind: KubeSchedulerConfiguration\nclientConnection: {kubeconfig: /in/own.conf}")
	pod(h, "kube-scheduler.yaml", "first", "kube-scheduler", "--config=/in/settings.yaml")
	pod(h, "my-scheduler.yaml", "second", "kube-scheduler", "--kubeconfig=/in/scheduler.conf")
	before := h.Read("kubernetes/own.conf")

	h.Force = true
	h.Converge()

	assert.NotEqual(t, before, h.Read("kubernetes/own.conf"))
	seen, err := observe.Kube(h.Paths)
	require.NoError(t, err)
	assert.Equal(t, []kubeplan.Guest{{Manifest: h.Path("kubernetes/manifests/my-scheduler.yaml"), Files: []string{"scheduler.conf"}}},
		seen.Guests)
}
