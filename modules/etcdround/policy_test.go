package etcdround_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	mt "clustercerts/internal/moduletest"
)

func TestAPolicyIsReachedInOneRunAndOnlyWhenEnforced(t *testing.T) {
	f := usual(t)
	ca, key := f.read("e1", "ca.pem"), f.read("w1", "node-w1-key.pem")
	f.vars["certificates_duration"] = 90
	assert.False(t, f.untouchedBy(nil).OK(t).Pending)

	f.vars["etcd_certs_enforce"] = true
	result, _ := f.converge()
	assert.Equal(t, []string{"node-w1.pem life_too_long"}, result.reasons["w1"])
	assert.Equal(t, key, f.read("w1", "node-w1-key.pem"))
	cert := mt.Usable(t, f.dir("w1"), "node-w1").Cert
	assert.InDelta(t, 90, cert.NotAfter.Sub(cert.NotBefore).Hours()/24, 0.1)

	f.vars["certificates_duration"], f.hostVars["w1"] = 365, mt.Args{"etcd_certs_key_type": "rsa"}
	result, touched := f.converge()
	assert.Equal(t, []string{"w1"}, touched, "a shorter life than is asked is no fault")
	assert.Equal(t, []string{"node-w1.pem key_type_differs"}, result.reasons["w1"])
	assert.Contains(t, f.sh("openssl x509 -noout -text -in w1/ssl/node-w1.pem"), "(2048 bit)")
	assert.Equal(t, ca, f.read("e1", "ca.pem"))
}

func TestARotationUnderAnEnforcedPolicyEnds(t *testing.T) {
	f := usual(t)
	f.vars = mt.Args{"etcd_certs_enforce": true, "certificates_duration": 90}
	assert.Equal(t, []string{"stage", "trust", "reissue", "retire", "finish"}, f.run(rotate))
}
