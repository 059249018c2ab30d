package etcdround_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	mt "clustercerts/internal/moduletest"
)

// withClients has one client on a host outside the cluster, and one in a member's own directory.
func withClients(t *testing.T) (f *fleet, dir string) {
	t.Parallel()
	f = usual(t)
	dir, f.groups["monitoring"] = filepath.Join(f.root, "prom/tls"), []string{"prom"}
	f.clients = []mt.Args{{"name": "prometheus", "host": "prom", "dir": dir}, {"name": "backup", "host": "e2"}}
	return f, dir
}

func TestADeclaredClientIsIssuedAndCarriedThroughEachPhase(t *testing.T) {
	f, dir := withClients(t)
	_, touched := f.converge()
	assert.Equal(t, []string{"e2", "prom"}, touched)
	assert.Equal(t, []string{"ca.pem", "client-prometheus-key.pem", "client-prometheus.pem"}, mt.Files(t, dir))
	verdict := mt.Judge(t, dir, "client-prometheus")
	assert.Equal(t, []string{"CN=etcd-client-prometheus", "TLS Web Client Authentication"}, []string{verdict.Subject, verdict.Usages})

	for _, phase := range []string{"trust", "reissue", "retire"} {
		f.run(until(phase))
		assert.Equal(t, f.read("e1", "ca.pem"), mt.Read(t, dir+"/ca.pem"), phase)
		mt.Usable(t, dir, "client-prometheus")
		mt.Usable(t, f.dir("e2"), "client-backup")
	}
	assert.NotEqual(t, verdict.Serial, mt.Judge(t, dir, "client-prometheus").Serial)
	assert.False(t, f.untouchedBy(nil).OK(t).Pending)
}

func TestAClientThatIsNotReachedFailsARunAndStopsARotation(t *testing.T) {
	f, _ := withClients(t)
	f.down = []string{"prom"}
	assert.Contains(t, f.play(mt.Run, nil).OK(t).Undone, "client-prometheus@prom")
	mt.Usable(t, f.dir("e2"), "client-backup")
	f.plan = rotate
	assert.Contains(t, f.refuses(t, "host_absent"), "client-prometheus@prom")

	f.down, f.plan, f.limit = nil, nil, []string{"e1", "e2"}
	assert.False(t, f.untouchedBy(nil).OK(t).Pending)
}

func TestAClientThatWouldDoHarmIsRefused(t *testing.T) {
	f, _ := withClients(t)
	f.write("prom/tls/ca.pem", mt.NewCA().PEM())
	assert.Contains(t, f.refuses(t, "other_cluster"), "prom/tls/ca.pem")
	f.clients = []mt.Args{{"name": "a", "host": "nowhere"}}
	assert.Contains(t, f.refuses(t, "bad_inventory"), "nowhere is not a host")
	f.clients = []mt.Args{{"name": "../a", "host": "e1"}}
	assert.Contains(t, f.untouchedBy(nil).Msg, "cannot be part of a file name")
}

func TestAnUndeclaredPairIsNamedBeforeARotationAndNeverLost(t *testing.T) {
	f, _ := withClients(t)
	f.converge()
	ca := mt.Load(t, f.dir("e1"), "ca")
	ca.Leaf("grafana").Save(t, f.dir("e1"), "grafana")
	stock := ca.Leaf("node-velero")
	stock.Save(t, f.dir("e1"), "node-velero")

	f.plan = rotate
	warnings := f.untouchedBy(mt.Check).OK(t).Warnings
	require.Len(t, warnings, 2)
	assert.Regexp(t, `grafana.pem.*undeclared_pair`, warnings[0])
	assert.Regexp(t, `node-velero.pem.*undeclared_pair`, warnings[1])

	f.run(rotate)
	assert.FileExists(t, f.dir("e1")+"/grafana-key.pem")
	assert.Equal(t, [][]byte{stock.KeyPEM()}, mt.Backups(t, f.dir("e1")+"/node-velero-key.pem"))
}

func TestAnOwnerThatCouldNotReadItsFilesIsRefused(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("NOT RUN: only root can give files away")
	}
	f, dir := withClients(t)
	f.sh("chmod 755 . .. e2; mkdir -m 700 prom")
	for closed, client := range map[string]mt.Args{
		f.dir("e2"):      {"name": "backup", "host": "e2", "owner": "nobody"},
		f.root + "/prom": {"name": "prometheus", "host": "prom", "dir": dir, "owner": "nobody"},
	} {
		_, reply := f.survey(fmt.Sprint(client["host"]), mt.Args{"client": client})
		assert.Contains(t, reply.Refused(t, "wrong_owner").Msg, closed+" is closed to nobody")
	}

	f.sh("chmod 711 prom")
	f.clients = []mt.Args{{"name": "prometheus", "host": "prom", "dir": dir, "owner": "nobody"}}
	f.converge()
	f.sh("setpriv --reuid nobody --clear-groups --regid 65534 cat prom/tls/*.pem")
}
