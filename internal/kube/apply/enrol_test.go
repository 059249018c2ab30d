package apply_test

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"clustercerts/internal/finding"
	"clustercerts/internal/inventory"
	kubeapply "clustercerts/internal/kube/apply"
	kubeplan "clustercerts/internal/kube/plan"
	mt "clustercerts/internal/moduletest"
	"clustercerts/internal/observe"
	"clustercerts/internal/signer"
	"clustercerts/internal/state"
)

// founding is hosts on which kubeadm has not run, and an outside signer that keeps its CAs' keys. Each host is a directory.
type founding struct {
	t       *testing.T
	root    string
	hosts   []string
	signer  kubeplan.Signer
	outside signer.Outside
	edit    func(*kubeplan.Node)
	// changesLeft kills the run after so many changes.
	changesLeft int
}

var errKilled = errors.New("killed")

func newFounding(t *testing.T, keyless ...string) *founding {
	f := &founding{t: t, root: t.TempDir(), hosts: []string{"cp2", "cp1", "w1"}, edit: func(*kubeplan.Node) {}, changesLeft: -1}
	certs := map[string]string{}
	for _, name := range keyless {
		ca := mt.NewCA().Intermediate(name)
		mt.Write(t, f.root+"/signer/"+name+".crt", ca.PEM())
		mt.Write(t, f.root+"/signer/"+name+".key", ca.KeyPEM())
		certs[name] = string(ca.PEM())
	}
	var err error
	f.signer, err = kubeplan.NewSigner(true, "leaves", certs, time.Now())
	require.NoError(t, err)
	f.outside = signer.Outside{Timeout: 60, Command: "cd " + f.root + "/signer && echo $CERT_NAME >>calls && " +
		"openssl x509 -req -copy_extensions copy -CA $CERT_CA.crt -CAkey $CERT_CA.key -days $CERT_DAYS"}
	return f
}

func (f *founding) paths(host string) inventory.KubePaths {
	paths := inventory.NewKubePaths(f.root+"/"+host+"/kubernetes", "")
	paths.KubeletDir, paths.RootKubeconfig = f.root+"/"+host+"/kubelet", f.root+"/"+host+"/config"
	return paths
}

func (f *founding) survey() kubeplan.Cluster {
	cluster := kubeplan.Cluster{Controller: time.Now(), First: "cp1", Signer: f.signer}
	for _, name := range f.hosts {
		observed, err := observe.KubeFiles(f.paths(name))
		require.NoError(f.t, err)
		group := map[byte]string{'c': "kube_control_plane", 'w': "kube_node"}[name[0]]
		node := kubeplan.Node{Observed: &observed, Variables: inventory.Kube{
			Host:      inventory.Host{Name: inventory.HostName(name), Groups: []string{group}},
			Addresses: inventory.Addresses{IP: "192.0.2." + name[len(name)-1:]}, ConfigDir: f.paths(name).ConfigDir,
			Validity: inventory.Duration(30 * inventory.Day), CAValidity: inventory.Duration(1825 * inventory.Day), KeyAlgorithm: "ECDSA-P256",
			Port: 6443, DNSDomain: "cluster.local", ServiceAddresses: "10.233.0.0/18", EtcdDeployment: "kubeadm", KubeletRotates: true,
		}}
		f.edit(&node)
		cluster.Nodes = append(cluster.Nodes, node)
	}
	return cluster
}

func (f *founding) run() error {
	for goal := (kubeplan.Goal{Name: "seed"}); ; goal.Previous = append(goal.Previous, "seed") {
		round, err := kubeplan.NextFor(f.survey(), goal)
		if err != nil || !round.Pending {
			return err
		}
		require.True(f.t, round.ExternalCA && round.Again)
		if err := f.carryOut(round); err != nil {
			return err
		}
	}
}

// exchange has each host ask, and each signer answer.
func exchange(t testing.TB, round kubeplan.Round, by signer.Outside) (_ map[string]signer.Delivery, err error) {
	requests, deliveries := map[string]signer.Request{}, map[string]signer.Delivery{}
	for name, work := range round.Work {
		requests[name], err = kubeapply.Request(work)
		require.NoError(t, err)
	}
	take := func(signed signer.Signed, err error) error {
		for _, warning := range signed.Warnings {
			require.ErrorContains(t, warning, "life_shortened")
		}
		for name, delivery := range signed.Deliveries {
			deliveries[name] = signer.Join(deliveries[name], delivery)
		}
		return err
	}
	inside, outside := kubeapply.Batches(round)
	for _, batch := range inside {
		require.NoError(t, take(batch.Sign(requests)))
	}
	if !outside.IsEmpty() {
		err = take(by.Sign(outside, requests))
	}
	return deliveries, err
}

func (f *founding) carryOut(round kubeplan.Round) (err error) {
	for name, work := range round.Work {
		work.Paths = f.paths(name)
		round.Work[name] = work
	}
	deliveries, err := exchange(f.t, round, f.outside)
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(round.Work)) {
		work, killed := round.Work[name], f.changesLeft >= 0 && f.changesLeft < len(round.Work[name].Changes)
		if killed {
			work.Changes = work.Changes[:f.changesLeft]
		}
		_, err := kubeapply.Apply(work, deliveries[name])
		require.NoError(f.t, err)
		if f.changesLeft -= len(work.Changes); killed {
			f.changesLeft = -1
			return errKilled
		}
	}
	return nil
}

func (f *founding) files(host string) []string {
	return strings.Fields(mt.Shell(f.t, f.root+"/"+host, "find . ! -type d ! -path '*backup*' -printf '%P\n' | sort"))
}

// kubeadmRuns leaves the two signs of that.
func (f *founding) kubeadmRuns() {
	for _, name := range f.hosts {
		mt.Write(f.t, f.paths(name).KubeletDir+"/config.yaml")
		if name[0] == 'c' {
			mt.Write(f.t, f.paths(name).Manifest("kube-apiserver.yaml"))
		}
	}
}

func (f *founding) requireShared(hosts ...string) {
	for _, file := range []string{"ca.crt", "front-proxy-ca.crt", "front-proxy-ca.key", "etcd/ca.crt", "etcd/ca.key", "sa.key", "sa.pub"} {
		for _, host := range hosts {
			require.Equal(f.t, mt.Read(f.t, f.paths("cp1").CertDir+"/"+file), mt.Read(f.t, f.paths(host).CertDir+"/"+file), file)
		}
	}
	mt.Shell(f.t, f.paths(hosts[0]).CertDir, `set -e
		openssl pkey -in sa.key -pubout | cmp - sa.pub
		for ca in front-proxy-ca etcd/ca; do openssl pkey -in $ca.key -pubout >pub; openssl x509 -in $ca.crt -pubkey -noout | cmp - pub; done
		rm pub`)
}

func TestANewClusterGetsWhatKubeadmCannotSignOrShare(t *testing.T) {
	f := newFounding(t, "ca")

	require.NoError(t, f.run())

	f.requireShared("cp2")
	login := []string{"kubelet/pki/kubelet-client-clustercerts.pem", "kubelet/pki/kubelet-client-current.pem"}
	assert.Equal(t, login, f.files("w1"), "kubeadm join refuses a worker that has ca.crt or kubelet.conf")
	assert.ElementsMatch(t, f.files("cp1"), append(f.files("cp2"), "kubernetes/kubelet.conf"))
	assert.NotContains(t, f.files("cp1"), "kubernetes/ssl/ca.key")
	assert.Contains(t, string(mt.Read(t, f.paths("cp2").ConfigDir+"/admin.conf")), "\n    server: https://192.0.2.1:6443\n")
	assert.Contains(t, string(mt.Read(t, f.paths("cp2").ConfigDir+"/scheduler.conf")), "\n    server: https://127.0.0.1:6443\n")
	assert.Regexp(t, "O ?= ?system:nodes, CN ?= ?system:node:w1", mt.Shell(t, f.root, "openssl x509 -noout -subject -in w1/"+login[1]))
	mt.Shell(t, f.root, "openssl verify -partial_chain -CAfile signer/ca.crt -verify_ip 192.0.2.1 cp2/kubernetes/ssl/apiserver.crt")
	calls := strings.Fields(string(mt.Read(t, f.root+"/signer/calls")))
	assert.Len(t, calls, 7+7+1)

	ordinary, err := kubeplan.Next(f.survey())
	require.NoError(t, err)
	assert.Empty(t, ordinary.Work["cp2"].Changes, "an ordinary run must not give it a kubelet.conf")
	assert.Regexp(t, "cp2, w1.*not_joined", ordinary.Warnings)
}

func TestAHostThatHasOnlyTheFrontProxysCertificateHasNotJoined(t *testing.T) {
	f := newFounding(t, "front-proxy-ca")
	require.NoError(t, f.run())

	ordinary, err := kubeplan.Next(f.survey())

	require.NoError(t, err)
	assert.Empty(t, ordinary.Work["cp2"].Changes)
	assert.Regexp(t, "cp2.*not_joined", ordinary.Warnings)
}

func TestTheAuditSendsAnEnrolledHostToKubespray(t *testing.T) {
	f := newFounding(t, "ca")
	require.NoError(t, f.run())
	cluster := f.survey()

	judged := kubeplan.Judge(cluster.Nodes, cluster.Now())
	worker, err := judged.CheckWorker(cluster.Nodes[2], cluster.Now())

	require.NoError(t, err)
	for _, verdict := range []kubeplan.Verdict{judged.Hosts["cp2"], worker} {
		assert.Empty(t, verdict.Changes)
		assert.Empty(t, verdict.Blocked)
		assert.Regexp(t, string(finding.NotJoined), verdict.Notes)
	}
}

func TestWithEveryCAOutsideOnlyTheServiceAccountKeyIsShared(t *testing.T) {
	f := newFounding(t, "ca", "front-proxy-ca", "etcd-ca")

	require.NoError(t, f.run())

	for _, host := range []string{"cp1", "cp2"} {
		assert.Empty(t, slices.DeleteFunc(f.files(host), func(file string) bool { return !strings.HasSuffix(file, "ca.key") }))
		mt.Shell(t, f.paths(host).CertDir, `set -e
			openssl verify -partial_chain -CAfile front-proxy-ca.crt front-proxy-client.crt
			openssl verify -partial_chain -CAfile etcd/ca.crt apiserver-etcd-client.crt etcd/healthcheck-client.crt
			openssl verify -partial_chain -CAfile etcd/ca.crt -verify_ip 192.0.2.`+host[2:]+` etcd/server.crt etcd/peer.crt
			cmp sa.key ../../../cp1/kubernetes/ssl/sa.key`)
	}
}

func TestADirectoryIsToldWhichCASignsEachRequest(t *testing.T) {
	f := newFounding(t, "ca", "front-proxy-ca", "etcd-ca")
	f.hosts, f.outside = []string{"cp1", "w1"}, signer.Outside{Dir: f.root + "/requests"}

	require.ErrorContains(t, f.run(), `kube-front-proxy-client@cp1.csr (30 days under "CN=front-proxy-ca")`)

	mt.Shell(t, f.root, `for request in requests/*.csr; do
		openssl x509 -req -in $request -copy_extensions copy -CA signer/ca.crt -CAkey signer/ca.key -days 30 -out ${request%.csr}.crt
	done`)
	require.ErrorContains(t, f.run(), `it is wanted for 30 days under "CN=front-proxy-ca"`)
}

func TestAFoundingThatIsKilledAfterAnyChangeIsFinishedByTheNextRun(t *testing.T) {
	t.Parallel()
	stride := map[bool]int{true: 7, false: 1}[testing.Short()]
	for kill := 0; ; kill += stride {
		f := newFounding(t, "ca")
		if f.changesLeft = kill; f.run() == nil {
			require.Greater(t, kill, 25)
			return
		}
		require.NoError(t, f.run(), "killed after %d", kill)
		f.requireShared("cp2")
	}
}

func TestWorkersJoinARunningClusterAndNothingElseChanges(t *testing.T) {
	f := running(t, "ca")
	before := mt.Tree(t, f.root+"/cp1")
	require.NoError(t, os.Remove(f.paths("cp2").ConfigDir+"/super-admin.conf"))
	f.hosts = append([]string{"w2"}, f.hosts...)

	require.NoError(t, f.run())

	assert.Len(t, f.files("w2"), 2)
	assert.Contains(t, f.files("cp2"), "kubernetes/super-admin.conf")
	assert.Equal(t, before, mt.Tree(t, f.root+"/cp1"))
}

func TestRunningAPIServersGetTheNamesOfANewControlPlaneAndALoadBalancer(t *testing.T) {
	f := running(t, "ca")
	asked := len(strings.Fields(string(mt.Read(t, f.root+"/signer/calls"))))
	f.hosts = append([]string{"cp3"}, f.hosts...)
	f.edit = func(n *kubeplan.Node) { n.Variables.LoadBalancer = map[string]any{"address": "192.0.2.100"} }

	require.NoError(t, f.run())

	f.requireShared("cp3")
	assert.NotContains(t, f.files("cp3"), "kubernetes/kubelet.conf")
	for _, address := range []string{"192.0.2.3", "192.0.2.100"} {
		mt.Shell(t, f.root, "openssl verify -partial_chain -CAfile signer/ca.crt -verify_ip "+address+" cp1/kubernetes/ssl/apiserver.crt")
	}
	calls := strings.Fields(string(mt.Read(t, f.root+"/signer/calls")))[asked:]
	assert.ElementsMatch(t, []string{"kube-apiserver@cp1", "kube-apiserver@cp2"},
		slices.DeleteFunc(calls, func(name string) bool { return strings.HasSuffix(name, "@cp3") }))
}

func running(t *testing.T, keyless ...string) *founding {
	f := newFounding(t, keyless...)
	require.NoError(t, f.run())
	f.kubeadmRuns()
	return f
}

func TestAKubeletThatWaitsForTheClusterToSignIsNamed(t *testing.T) {
	f := running(t, "ca")
	f.edit = func(n *kubeplan.Node) {
		if n.Name() == "cp1" {
			n.Observed.Kubelet.RotatingServing = &state.CertFile{File: state.File{Path: "kubelet-server-current.pem"}}
		}
	}

	round, err := kubeplan.Next(f.survey())

	require.NoError(t, err)
	assert.Regexp(t, "cp1.*kubelet_rotate_server_certificates", round.Warnings)
}

func TestWhatAnEarlierTryLeftIsCompleted(t *testing.T) {
	f := running(t, "ca")
	f.hosts = append([]string{"cp3", "w2"}, f.hosts...)
	mt.Write(t, f.paths("cp3").CertDir+"/front-proxy-ca.crt", mt.Read(t, f.paths("cp1").CertDir+"/front-proxy-ca.crt"))
	mt.Write(t, f.paths("cp3").CertDir+"/sa.key", mt.NewCA().KeyPEM())
	mt.Write(t, f.paths("w2").KubeletDir+"/config.yaml")

	require.NoError(t, f.run())

	f.requireShared("cp3")
	assert.Contains(t, f.files("w2"), "kubelet/pki/kubelet-client-current.pem")
}

func TestAnAddressThatIsCorrectedBeforeKubeadmRunsReachesTheKubeconfigs(t *testing.T) {
	f := newFounding(t, "ca")
	require.NoError(t, f.run())
	f.edit = func(n *kubeplan.Node) {
		n.Variables.IP, n.Variables.Port = "198.51.100."+n.Name()[len(n.Name())-1:], 8443
	}

	require.NoError(t, f.run())

	servers := strings.Fields(mt.Shell(t, f.root, "grep -ho 'https://.*' cp?/kubernetes/*.conf | sort -u"))
	assert.Equal(t, []string{"https://127.0.0.1:8443", "https://198.51.100.1:8443"}, servers)
}

func TestAControlPlaneDoesNotJoinWithoutAKeyThatItNeeds(t *testing.T) {
	for code, spoil := range map[finding.Code]func(*founding){
		finding.ExternalCA: func(f *founding) { delete(f.signer.Keyless, kubeplan.FrontProxyCA) },
		finding.KeyMissing: func(f *founding) { mt.Shell(t, f.root, "rm cp?/kubernetes/ssl/sa.key") },
	} {
		f := running(t, "ca", "front-proxy-ca")
		spoil(f)
		f.hosts = append(f.hosts, "cp3")

		refusal, refused := errors.AsType[*finding.Refusal](f.run())

		require.True(t, refused, code)
		assert.Equal(t, code, refusal.Code, refusal.Message)
		assert.NoDirExists(t, f.root+"/cp3")
	}
}

func TestAClusterThatHasYetToMoveIsLeftToKubeadm(t *testing.T) {
	f := running(t, "ca")
	f.hosts, f.signer = append(f.hosts, "w2"), newFounding(t, "ca").signer

	round, err := kubeplan.NextFor(f.survey(), kubeplan.Goal{Name: "seed"})

	require.NoError(t, err)
	assert.False(t, round.Pending || round.ExternalCA)
}

func TestAFoundingThatCannotWorkIsRefusedBeforeTheFirstWrite(t *testing.T) {
	on := func(host string, edit func(*kubeplan.Node)) func(*founding) {
		return func(f *founding) {
			f.edit = func(node *kubeplan.Node) {
				if node.Name() == host {
					edit(node)
				}
			}
		}
	}
	for i, fault := range []struct {
		code  finding.Code
		spoil func(*founding)
	}{
		{finding.HostAbsent, on("cp2", func(n *kubeplan.Node) { n.Observed = nil })},
		{finding.HostAbsent, on("cp1", func(n *kubeplan.Node) { n.OutsideLimit = true })},
		{finding.BadInventory, on("w1", func(n *kubeplan.Node) { n.Variables.KubeletRotates = false })},
		{finding.BadInventory, on("cp1", func(n *kubeplan.Node) { n.Variables.ServingRotates = true })},
		{finding.BadInventory, on("cp2", func(n *kubeplan.Node) { n.Variables.KubeadmRenews = true })},
		{finding.BadInventory, on("w1", func(n *kubeplan.Node) { n.Variables.NetworkPlugin = "flannel" })},
		{finding.CADiffers, func(f *founding) { mt.Write(t, f.paths("cp2").CertDir+"/ca.crt", mt.NewCA().PEM()) }},
		{finding.ExternalCA, func(f *founding) { mt.Write(t, f.paths("cp2").CertDir+"/etcd/ca.crt", mt.NewCA().PEM()) }},
		{finding.WouldNotServe, func(f *founding) { f.signer.Keyless[kubeplan.ClusterCA].PermittedDNSDomains = []string{"example.test"} }},
	} {
		t.Run(fmt.Sprint(i, fault.code), func(t *testing.T) {
			f := newFounding(t, "ca")
			fault.spoil(f)
			before := mt.Tree(t, f.root)

			refusal, refused := errors.AsType[*finding.Refusal](f.run())

			require.True(t, refused)
			assert.Equal(t, fault.code, refusal.Code, refusal.Message)
			assert.Equal(t, before, mt.Tree(t, f.root))
		})
	}
}
