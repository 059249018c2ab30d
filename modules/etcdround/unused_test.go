package etcdround_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	mt "clustercerts/internal/moduletest"
)

var onCRDs = mt.Args{"cilium_identity_allocation_mode": "crd"}

func TestAWorkersUnusedKeyIsAdoptedThenNamedAndLeftBehindByARotation(t *testing.T) {
	f := usual(t)
	f.vars = onCRDs.With(nil)
	_, touched := f.converge()
	require.Empty(t, touched)
	pair := f.sh("cat w1/ssl/node-w1*.pem")

	f.vars["force_etcd_cert_refresh"] = true
	f.converge()
	delete(f.vars, "force_etcd_cert_refresh")

	f.plan = rotate
	assert.Regexp(t, `w1: .*is not renewed.*etcd_certs_clients \(unused_key\)`, f.untouchedBy(mt.Check).OK(t).Warned())
	f.run(rotate)
	assert.Equal(t, pair, f.sh("cat w1/ssl/node-w1*.pem"))
	assert.Equal(t, f.read("e1", "ca.pem"), f.read("w1", "ca.pem"), "it must not go on trusting the retired CA")
	assert.Contains(t, f.sh("openssl verify -CAfile e1/ssl/ca.pem w1/ssl/node-w1.pem 2>&1 || true"), "verification failed")

	f.plan = rotate
	assert.NotContains(t, f.untouchedBy(mt.Check).OK(t).Warned(), "unused_key")
}

func TestAWorkersKeyThatIsSeenInUseFollowsARotation(t *testing.T) {
	f := usual(t)
	f.vars = onCRDs
	f.write("w1/kube-apiserver.yaml", []byte("--cert="+f.dir("w1")+"/node-w1.pem"))
	f.run(rotate)
	f.sh("openssl verify -CAfile e1/ssl/ca.pem w1/ssl/node-w1.pem")
}
