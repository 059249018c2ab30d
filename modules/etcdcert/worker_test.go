package etcdcert_test

import (
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"clustercerts/internal/ansible"
	mt "clustercerts/internal/moduletest"
	"clustercerts/modules/etcdsign"
	"clustercerts/modules/steps"
)

var node = mt.Args{"kinds": []string{"node"}}

func (h host) sign(worker, request string, certificate mt.Args) mt.Reply {
	return h.signAt(time.Now(), worker, request, certificate)
}

// signAt runs etcd_sign on a member whose clock shows now.
func (h host) signAt(now time.Time, worker, request string, certificate mt.Args) mt.Reply {
	module := ansible.Define(etcdsign.Module.Doc, func(task *ansible.Task, args etcdsign.Args) (steps.Signed, error) {
		task.Now = now
		return etcdsign.Run(task, args)
	})
	return mt.Run(module, mt.Args{
		"cert_dir": h.dir, "requests": mt.Args{worker: request}, "certificates": []any{mt.Args{"host": worker}.With(certificate)},
	})
}

func (h host) delivery(signed mt.Reply) mt.Args {
	return mt.Args{"delivery": signed.OK(h.t).Deliveries[h.name]}
}

func pack(t *testing.T, value any) string {
	encoded, err := json.Marshal(value)
	require.NoError(t, err)
	return base64.StdEncoding.EncodeToString(encoded)
}

func TestAWorkerGetsItsCertificateInThreeTasksAndItsKeyNeverLeaves(t *testing.T) {
	signer, worker := member(t), bare(t, "w1")
	assert.True(t, worker.untouchedBy(node, mt.Check).OK(t).Changed)
	signerBefore := signer.tree()

	asked := worker.run(node).OK(t)
	signed := signer.sign("w1", asked.Request, nil)
	installed := worker.run(node, worker.delivery(signed)).OK(t)

	assert.Equal(t, mt.Verdict{
		Serial: installed.Certificates["node"].SerialAfter, Subject: "CN=etcd-node-w1",
		Usages: "TLS Web Client Authentication", Names: []string{"IP:255.255.255.255"},
	}, worker.judge("node-w1"))
	assert.Equal(t, []string{"ca.pem", "node-w1-key.pem", "node-w1.pem"}, mt.Files(t, worker.dir))
	assert.Equal(t, signer.read("ca.pem"), worker.read("ca.pem"))
	assert.Equal(t, signerBefore, signer.tree())
	assert.Empty(t, worker.isConverged(node).Request)
	worker.isConverged(node, worker.delivery(signed))
	mt.RequireNoKey(t, asked.Raw+signed.Raw+installed.Raw, mt.Load(t, worker.dir, "node-w1"), signer.ca)
}

func TestAWorkerThatClaimsMoreGetsAWorkersCertificate(t *testing.T) {
	signer := member(t)
	t.Run("in its old certificate", func(t *testing.T) {
		for _, claim := range []mt.Edit{
			func(c *x509.Certificate) { c.Subject.CommonName = "etcd-member-e1" },
			func(c *x509.Certificate) { c.Subject.Organization = []string{"system:masters"} },
		} {
			worker := bare(t, "w1")
			mt.Write(t, worker.file("ca.pem"), signer.ca.PEM())
			signer.ca.Leaf("node-w1", claim).Save(t, worker.dir, "node-w1")
			asked := worker.run(node).OK(t)
			assert.Equal(t, []string{"wrong_identity"}, asked.Codes())
			worker.run(node, worker.delivery(signer.sign("w1", asked.Request, nil))).OK(t)
			verdict := worker.judge("node-w1")
			assert.Equal(t, "CN=etcd-node-w1", verdict.Subject)
			assert.Equal(t, []string{"IP:255.255.255.255"}, verdict.Names)
		}
	})
	t.Run("in its request", func(t *testing.T) {
		worker := bare(t, "w1")
		mt.Write(t, worker.file("node-w1-key.pem"), mt.NewCA().KeyPEM())
		csr := worker.sh(`openssl req -new -key node-w1-key.pem -subj /O=system:masters/CN=etcd-member-e1 -outform DER \
			-addext subjectAltName=DNS:e1,IP:127.0.0.1 -addext basicConstraints=CA:TRUE -addext extendedKeyUsage=serverAuth | base64 -w0`)
		worker.run(node, worker.delivery(signer.sign("w1", pack(t, mt.Args{"Proofs": mt.Args{"node": mt.Args{"CSR": csr}}}), nil))).OK(t)
		verdict := worker.judge("node-w1")
		verdict.Serial = ""
		assert.Equal(t, mt.Verdict{Subject: "CN=etcd-node-w1", Usages: "TLS Web Client Authentication", Names: []string{"IP:255.255.255.255"}},
			verdict)
		assert.Contains(t, worker.sh("openssl x509 -noout -ext basicConstraints -in node-w1.pem"), "CA:FALSE")
	})
	t.Run("by asking for a member's certificate", func(t *testing.T) {
		worker := bare(t, "w1")
		signed := signer.sign("w1", worker.run().OK(t).Request, nil)
		assert.Contains(t, signed.Warned(), "nothing was signed for w1")
		assert.True(t, worker.untouchedBy(worker.delivery(signed)).Failed)
	})
	t.Run("by asking for the CA's key", func(t *testing.T) {
		signed := signer.sign("w1", pack(t, mt.Args{"Recipient": make([]byte, 32)}), nil).OK(t)
		delivery, err := base64.StdEncoding.DecodeString(signed.Deliveries["w1"])
		require.NoError(t, err)
		assert.NotContains(t, string(delivery), "Sealed")
	})
}

func TestASignerWhoseClockIsAhead(t *testing.T) {
	signer, worker := member(t), bare(t, "w1")
	request := worker.run(node).OK(t).Request

	refused := worker.untouchedBy(node, worker.delivery(signer.signAt(time.Now().Add(2*time.Hour), "w1", request, nil)))
	assert.Contains(t, refused.Refused(t, "not_yet_valid").Msg, "clock")

	worker.run(node, worker.delivery(signer.signAt(time.Now().Add(10*time.Minute), "w1", request, nil))).OK(t)
	worker.judge("node-w1")
	worker.isConverged(node)
}

// A leaf is live the moment it is written, so a bad one must not replace one that works.
func TestADeliveryThatWouldNotDoIsRefusedBeforeAnythingIsWritten(t *testing.T) {
	signer, other := member(t), bare(t, "e2")
	mt.Write(t, other.file("ca.pem"), signer.ca.PEM())
	signer.ca.Leaf("member-e2").Save(t, other.dir, "member-e2")
	wanted, kind := mt.Args{"kinds": "member", "names": "e2"}, mt.Args{"kind": "member"}
	request := other.run(wanted).OK(t).Request

	other.untouchedBy(wanted, other.delivery(signer.sign("e2", request, kind))).Refused(t, "missing_names")
	other.untouchedBy(wanted, other.delivery(member(t).sign("e2", request, kind.With(mt.Args{"names": "e2"})))).Refused(t, "wrong_issuer")
	strangers := bare(t, "e2").run(wanted).OK(t).Request
	assert.Contains(t, other.untouchedBy(wanted, other.delivery(signer.sign("e2", strangers, kind))).Msg, "run again")
	assert.Contains(t, other.untouchedBy(wanted, mt.Args{"delivery": "junk"}).Msg, "delivery: not a value returned by")
}

func TestTwoPlaybooksThatInterleaveAgreeOnOneKey(t *testing.T) {
	signer, worker := member(t), bare(t, "w1")
	first, second := worker.run(node).OK(t), worker.run(node).OK(t)
	worker.run(node, worker.delivery(signer.sign("w1", first.Request, nil))).OK(t)
	worker.isConverged(node, worker.delivery(signer.sign("w1", second.Request, nil)))
	worker.judge("node-w1")
}
