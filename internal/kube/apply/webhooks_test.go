package apply_test

import (
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/kubetest"
	mt "clustercerts/internal/moduletest"
)

func webhookConfig(cluster, user string) string {
	return "clusters:\n- {name: c, cluster: {server: 'https://hook.example.test', " + cluster + "}}\n" +
		"users:\n- {name: u, user: {" + user + "}}\n- {name: unused, user: {client-certificate: gone, client-key: gone}}\n" +
		"current-context: hook\ncontexts:\n- {name: hook, context: {cluster: c, user: u}}\n"
}

func embed(h *kubetest.Host, field, file string) string {
	return field + "-data: " + base64.StdEncoding.EncodeToString([]byte(h.Read("kubernetes/"+file)))
}

func TestAWebhooksLoginIsRenewedIfItIsAFileOfOursAndElseReported(t *testing.T) {
	h := kubetest.NewHost(t)
	h.Converge()
	mt.Shell(t, h.Paths.ConfigDir, companyCert+"\nfor e in crt key; do cp ssl/apiserver-kubelet-client.$e hook.$e; done")
	h.Write("kubernetes/authz.yaml",
		"kind: AuthorizationConfiguration\nauthorizers:\n- webhook: {connectionInfo: {kubeConfigFile: /in/authz.conf}}")
	h.Write("kubernetes/authz.conf",
		webhookConfig("certificate-authority: ssl/ca.crt", "client-certificate: hook.crt, client-key: /in/hook.key"))
	theirs := webhookConfig("", embed(h, "client-certificate", "public.crt")+", "+embed(h, "client-key", "public.key"))
	h.Write("kubernetes/authn.conf", theirs)
	pod(h, "kube-apiserver.yaml", "api", "kube-apiserver", "--authorization-config=/in/authz.yaml",
		"--authentication-token-webhook-config-file=/in/authn.conf")
	before := h.Node().Observed.Credentials[h.Path("kubernetes/hook.crt")].Leaf()
	require.NotNil(t, before)

	h.Force = true
	h.Converge()

	after := h.Node().Observed.Credentials[h.Path("kubernetes/hook.crt")].Leaf()
	assert.NotEqual(t, before.SerialNumber, after.SerialNumber)
	assert.Equal(t, before.RawSubject, after.RawSubject)
	assert.Equal(t, []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}, after.ExtKeyUsage)
	assert.Equal(t, theirs, h.Read("kubernetes/authn.conf"))
	assert.Regexp(t, `authn.conf: "CN=api" ends on .*\(their_file\)`, said(h))
	later := kubeplan.Judge([]kubeplan.Node{func() kubeplan.Node {
		node := h.Node()
		node.Observed.Now = time.Now().Add(48 * time.Hour)
		return node
	}()}, time.Now().Add(48*time.Hour))
	assert.Regexp(t, `authn.conf: .* is valid only`, fmt.Sprint(later.Hosts["cp1"].Blocked))
}

func TestAWebhooksKubeconfigThatWouldStopTheAPIServerIsUnfit(t *testing.T) {
	h := kubetest.NewHost(t)
	h.Converge()
	mt.Shell(t, h.Paths.ConfigDir, companyCert)
	pod(h, "kube-apiserver.yaml", "api", "kube-apiserver", "--audit-webhook-config-file=/in/hook.conf")
	faults := func(text string) string {
		h.Write("kubernetes/hook.conf", text)
		return fmt.Sprint(h.Node().Observed.Unfit(kubeplan.APIServer, time.Now()))
	}
	whole := webhookConfig("certificate-authority: /etc/in/its/image.crt", "")

	assert.Equal(t, "[]", faults(whole))
	assert.Equal(t, "[]", faults(strings.Replace(whole, "user: u}", `user: ""}`, 1)), "Kubespray's audit webhook has no user")
	assert.Contains(t, faults(strings.Split(whole, "contexts:")[0]), "leads to no server")
	assert.Contains(t, faults(webhookConfig("certificate-authority: gone.crt", "")), "gone.crt: it does not exist")
	assert.Contains(t, faults(webhookConfig("certificate-authority-data: AAAA", "")), "authority cannot be read")
	assert.Contains(t, faults(webhookConfig("", "client-certificate: public.crt, client-key: company.key")), "key_mismatch")
	mismatched := embed(h, "client-certificate", "public.crt") + ", " + embed(h, "client-key", "company.key")
	assert.Contains(t, faults(webhookConfig("", mismatched)), "its login is damaged")
}
