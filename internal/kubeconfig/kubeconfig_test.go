package kubeconfig_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"clustercerts/internal/kubeconfig"
)

// The data are "ca", "cert" and "secret".
const twoContexts = `# kept by hand
apiVersion: v1
clusters:
- cluster:
    certificate-authority-data: Y2E=
    server: https://127.0.0.1:6443
  name: here
- cluster:
    certificate-authority: other.crt
    server: https://other.example
  name: other
contexts:
- context:
    cluster: other
    user: robot
  name: other
- context:
    cluster: here
    user: admin
  name: here
- context:
    cluster: gone
    user: admin
  name: dangling
current-context: here
kind: Config
preferences: {}
users:
- name: admin
  user:
    client-certificate-data: Y2VydA==
    client-key-data: c2VjcmV0
- name: robot
  user:
    token: "0123"
`

func current(t *testing.T, text string) (*kubeconfig.File, kubeconfig.Context) {
	t.Helper()
	file, err := kubeconfig.Parse([]byte(text))
	require.NoError(t, err)
	context, err := file.Current()
	require.NoError(t, err)
	return file, context
}

func written(t *testing.T, file *kubeconfig.File) string {
	t.Helper()
	data, err := file.Bytes()
	require.NoError(t, err)
	return string(data)
}

func TestReadsTheCurrentContext(t *testing.T) {
	for _, text := range []string{twoContexts, strings.ReplaceAll(twoContexts, "\n", "\r\n")} {
		file, context := current(t, text)
		require.Equal(t, "https://127.0.0.1:6443", context.Server())
		require.Equal(t, "ca", string(context.CA().Data))
		require.Equal(t, "cert", string(context.Cert().Data))
		require.Equal(t, "secret", string(context.Key().Data))
		require.Len(t, file.Contexts(), 2)
		require.Equal(t, kubeconfig.Source{Path: "other.crt"}, file.Contexts()[1].CA())
	}
}

func TestAnEditChangesOnlyItsOwnLines(t *testing.T) {
	file, context := current(t, twoContexts)
	context.SetCA(kubeconfig.Source{Data: []byte("new")})
	context.SetClient(kubeconfig.Source{Path: "/pair.pem"}, kubeconfig.Source{Path: "/pair.pem"})

	want := strings.NewReplacer(
		"Y2E=", "bmV3",
		"client-certificate-data: Y2VydA==", "client-certificate: /pair.pem",
		"client-key-data: c2VjcmV0", "client-key: /pair.pem",
	).Replace(twoContexts)
	require.Equal(t, want, written(t, file))
}

func TestANewFileReadsBack(t *testing.T) {
	file, err := kubeconfig.New("https://[::1]:6443", "system:kube-scheduler")
	require.NoError(t, err)
	context, err := file.Current()
	require.NoError(t, err)
	context.SetClient(kubeconfig.Source{Data: []byte("cert")}, kubeconfig.Source{Data: []byte("secret")})

	_, context = current(t, written(t, file))
	require.Equal(t, "https://[::1]:6443", context.Server())
	require.Equal(t, "secret", string(context.Key().Data))
}

func FuzzNoErrorQuotesTheFileAndEditsReadBack(f *testing.F) {
	for _, seed := range []string{twoContexts, "", "c2VjcmV0", "users: *c2VjcmV0", "- c2VjcmV0", `{"contexts": 3}`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		file, err := kubeconfig.Parse([]byte(text))
		var context kubeconfig.Context
		if err == nil {
			context, err = file.Current()
		}
		if err != nil {
			require.NotContains(t, err.Error(), "c2VjcmV0")
			return
		}
		context.SetCA(kubeconfig.Source{Data: []byte("new")})
		require.Equal(t, "new", string(context.CA().Data))
	})
}
