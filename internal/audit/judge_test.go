package audit

import (
	"crypto/x509"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	etcdplan "clustercerts/internal/etcd/plan"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/pki"
	"clustercerts/internal/state"
)

func TestAHealthyFleetIsOK(t *testing.T) {
	report := newFleet(t, 2).report()
	assert.Empty(t, faults(report))
	assert.Equal(t, OK, report.Verdict)
	assert.Equal(t, 3, report.Count(Info))
}

func onMembers(prefix, file string) []string {
	return []string{prefix + " e1:" + file, prefix + " e2:" + file, prefix + " e3:" + file}
}

func stop(f *fleet, member string, hasData bool) {
	process := &f.seen[member].Etcd.Processes[0]
	process.Running, process.HasData = false, hasData
}

func TestFaults(t *testing.T) {
	const ca, apiserver = etcdDir + "/ca.pem", kubeDir + "/apiserver.crt"
	apiserverHas := func(left time.Duration) func(*fleet) {
		return func(f *fleet) {
			f.seen["cp1"].Kube.Credentials[kubeplan.APIServerCert] = f.credential(kubeplan.APIServerCert, "cp1", left)
		}
	}
	everyMember := func(change func(*fleet, string)) func(*fleet) {
		return func(f *fleet) {
			for _, name := range f.groups.Members() {
				change(f, name)
			}
		}
	}
	etcdCAHas := func(left time.Duration) func(*fleet) {
		return func(f *fleet) {
			renewed, err := f.etcdCA.Renew(year+left, now.Add(-year))
			require.NoError(f, err)
			for name := range f.seen {
				f.dir(name).CA.Cert.Certs = pki.Certs{renewed.Cert}
			}
		}
	}
	port := func(f *fleet, name string) *state.Port { return &f.seen[name].Etcd.Processes[0].Client }
	for name, test := range map[string]struct {
		plant func(*fleet)
		want  []string
		fix   string
	}{
		"due":           {apiserverHas(100 * day), []string{"warning renewal_due cp1:" + apiserver}, "kube_certs.yml"},
		"due and close": {apiserverHas(13 * day), []string{"critical renewal_due cp1:" + apiserver}, "kube_certs.yml"},
		"just expired":  {apiserverHas(-time.Second), []string{"critical expired cp1:" + apiserver}, "kube_certs.yml"},
		"close, though the margin is shorter still": {
			func(f *fleet) { apiserverHas(5 * day)(f); f.variables["cp1"]["kube_certs_renew_before"] = "2d" },
			[]string{"critical renewal_due cp1:" + apiserver}, "kube_certs.yml",
		},
		"the kubelet's own has expired, as on any cluster after a year": {
			func(f *fleet) { f.seen["w1"].Kube.Credentials[kubeplan.KubeletCert] = f.selfSigned("w1", -30*day) },
			[]string{"warning expired w1:" + pkiDir + "/kubelet.crt"}, "kube_certs.yml",
		},
		"a copy is not stale before its original is renewed": {
			func(f *fleet) {
				host, admin := f.seen["cp1"].Kube, f.credential(kubeplan.AdminConf, "cp1", 50*day)
				host.Credentials[kubeplan.AdminConf] = admin
				host.Kubeconfigs = []state.SharedKubeconfig{{
					File:     state.File{Path: "/root/.kube/config", Exists: true},
					Contexts: []state.SharedContext{{KubeContext: admin.Config.KubeContext, Client: admin.Cert.Certs}},
				}}
			},
			[]string{"warning renewal_due cp1:/etc/kubernetes/admin.conf"}, "kube_certs.yml",
		},
		"the control planes disagree": {
			func(f *fleet) {
				f.seen["cp2"].Kube.Credentials = map[string]state.Credential{kubeplan.APIServerCert: f.credential(kubeplan.APIServerCert, "cp2", year)}
				other := f.newCA("kubernetes", year)
				f.seen["cp2"].Kube.Authorities[kubeplan.ClusterCA] = pairAt(kubeDir+"/ca.crt", kubeDir+"/ca.key", other.Cert, other.Key.Public())
			},
			[]string{"critical ca_differs cp2:" + apiserver, "critical ca_disagreed cp2:" + kubeDir + "/ca.crt"}, "kube_certs.yml",
		},
		"a worker missed the renewal of the CA": {
			func(f *fleet) {
				old, err := f.kubeCA.Renew(year, now.Add(-2*year))
				require.NoError(f, err)
				f.seen["w1"].Kube.Authorities[kubeplan.ClusterCA].Cert.Certs[0] = old.Cert
			},
			[]string{"critical expired w1:" + kubeDir + "/ca.crt"}, "renew_kube_ca.yml",
		},
		"a control plane has the wrong CA key": {
			func(f *fleet) {
				cas := f.seen["cp2"].Kube.Authorities
				cas[kubeplan.ClusterCA] = pairAt(kubeDir+"/ca.crt", kubeDir+"/ca.key", f.kubeCA.Cert, f.etcdCA.Key.Public())
			},
			[]string{"critical key_mismatch cp2:" + kubeDir + "/ca.crt"}, "audit.yml",
		},
		"anyone can read the key for tokens": {
			func(f *fleet) {
				f.seen["cp1"].Entries = []state.CertFile{{File: state.File{Path: kubeDir + "/sa.key", Exists: true, Mode: 0o644}}}
			},
			[]string{"warning unsafe_mode cp1:" + kubeDir + "/sa.key"}, "chmod 600 " + kubeDir + "/sa.key",
		},
		"a worker has the CAs' keys": {
			func(f *fleet) {
				f.dir("w1").CA, f.seen["w1"].Kube.Authorities = f.dir("e1").CA, f.seen["cp1"].Kube.Authorities
			},
			[]string{"warning foreign_keys w1:" + etcdDir + "/ca-key.pem", "warning foreign_keys w1:" + kubeDir + "/ca.key"},
			"rm " + etcdDir + "/ca-key.pem",
		},
		"kubeadm's etcd is older than its CA file": {
			func(f *fleet) {
				host, ca := f.seen["cp1"].Kube, pairAt(kubeDir+"/etcd/ca.crt", kubeDir+"/etcd/ca.key", f.etcdCA.Cert, f.etcdCA.Key.Public())
				ca.Cert.Modified = now
				host.Authorities[kubeplan.EtcdCA], host.Components[kubeplan.KubeadmEtcd] = ca, host.Components[kubeplan.Kubelet]
			},
			[]string{"warning drift_unknown cp1:" + kubeDir + "/etcd/ca.crt"}, "kube_certs.yml",
		},
		"a member serves another certificate": {
			func(f *fleet) { port(f, "e2").Served = f.etcdLeaf(etcdplan.MemberCert, "e2", year).Cert.Certs },
			[]string{"critical serial_differs e2:" + etcdDir + "/member-e2.pem"}, "etcd_certs.yml",
		},
		"a member rejects the cluster's CA": {
			func(f *fleet) { port(f, "e2").Trust = map[string]state.Trust{pki.Fingerprint(f.etcdCA.Cert): {}} },
			[]string{"critical ca_not_loaded e2:" + ca, "warning ca_still_loaded e2:" + ca}, "etcd_certs.yml",
		},
		"a member's port hangs": {
			func(f *fleet) { port(f, "e3").Problem = "timeout" },
			[]string{"warning drift_unknown e3:" + etcdDir + "/member-e3.pem"}, "etcd_certs.yml",
		},
		"a member is stopped": {
			func(f *fleet) { stop(f, "e3", true) }, []string{"warning not_running e3:"}, "systemctl start etcd",
		},
		"two members of three are stopped": {
			func(f *fleet) { stop(f, "e2", true); stop(f, "e3", true) },
			[]string{"critical not_running e2:", "critical not_running e3:"}, "systemctl start etcd",
		},
		"two members have yet to join": {
			func(f *fleet) { stop(f, "e2", false); stop(f, "e3", false) },
			[]string{"warning not_running e2:", "warning not_running e3:"}, "systemctl start etcd",
		},
		"the first member has another CA": {
			func(f *fleet) { f.dir("e1").CA.Cert.Certs = pki.Certs{f.newCA("etcd-ca", year).Cert} },
			[]string{"critical ca_missing e1:" + ca, "critical ca_disagreed e1:" + ca}, "recover_etcd.yml",
		},
		"a worker has another CA": {
			func(f *fleet) { f.dir("w1").CA.Cert.Certs = pki.Certs{f.newCA("etcd-ca", year).Cert} },
			[]string{"critical ca_missing w1:" + ca}, "etcd_certs.yml",
		},
		"the CA is near its end": {etcdCAHas(60 * day), onMembers("warning ca_expiring", ca), "renew_etcd_ca.yml"},
		"the CA has expired": {
			etcdCAHas(-day),
			onMembers("critical ca_expired", ca), "recover_etcd.yml",
		},
		"a rotation is under way": {
			func(f *fleet) {
				next := f.newCA("etcd-ca", 99*year)
				everyMember(func(f *fleet, name string) {
					f.dir(name).Next = pairAt(etcdDir+"/ca-next.pem", etcdDir+"/ca-next-key.pem", next.Cert, next.Key.Public())
				})(f)
			},
			onMembers("warning rotation_in_progress", etcdDir+"/ca-next.pem"), "rotate_etcd_ca.yml",
		},
		"the CA's key is nowhere": {
			everyMember(func(f *fleet, name string) { f.dir(name).CA.Key.ID = "" }),
			onMembers("warning ca_key_lost", etcdDir+"/ca-key.pem"), "rotate_etcd_ca.yml",
		},
		"an operator's own certificates are audited too": {
			everyMember(func(f *fleet, name string) {
				f.variables[name]["cert_management"], f.dir(name).CA.Key.ID = "none", ""
				f.dir(name).Leaves[etcdplan.AdminCert] = f.etcdLeaf(etcdplan.AdminCert, "x", -day)
			}),
			onMembers("critical expired", etcdDir+"/admin-x.pem"), "audit.yml",
		},
		"a short key": {
			func(f *fleet) {
				key, err := pki.NewKey(pki.KeySpec{Type: "rsa", Bits: 1024})
				require.NoError(f, err)
				cert, err := f.etcdCA.Issue(etcdplan.Identity(etcdplan.NodeCert, "w1", nil, year), key.Public(), now)
				require.NoError(f, err)
				f.dir("w1").Leaves[etcdplan.NodeCert] = pairAt(etcdDir+"/node-w1.pem", etcdDir+"/node-w1-key.pem", cert, key.Public())
			},
			[]string{"warning weak_key w1:" + etcdDir + "/node-w1.pem"}, "etcd_certs.yml -e force_etcd_cert_refresh=true",
		},
		"kubeadm join overwrote a control plane's pair": {
			func(f *fleet) {
				own, first := f.dir("cp2").Leaves[etcdplan.NodeCert], f.dir("cp1").Leaves[etcdplan.NodeCert]
				own.Cert.Certs, own.Key.ID = first.Cert.Certs, first.Key.ID
				f.dir("cp2").Leaves[etcdplan.NodeCert] = own
			},
			[]string{"warning shared_key cp2:" + etcdDir + "/node-cp2.pem"}, "etcd_certs.yml",
		},
		"the API server names a file that is missing": {
			func(f *fleet) {
				f.seen["cp2"].Etcd.Referenced = []string{"node-cp1.pem"}
				alias := f.etcdLeaf(etcdplan.NodeCert, "cp1", year)
				alias.Cert.Exists, alias.Cert.Certs, alias.Key.Link = false, nil, "node-cp2-key.pem"
				f.dir("cp2").Aliases = map[string]state.Pair{"cp1": alias}
				f.dir("cp2").Links = map[string]string{"node-cp1-key.pem": alias.Key.Link}
			},
			[]string{"critical missing cp2:" + etcdDir + "/node-cp1.pem", "warning alias_broken cp2:" + etcdDir + "/node-cp1.pem"}, "etcd_certs.yml",
		},
		"the API server is older than etcd's CA file": {
			func(f *fleet) {
				f.seen["cp1"].Etcd.APIServerStarted, f.dir("cp1").CA.Cert.Modified = now.Add(-day), now
			},
			[]string{"warning files_newer cp1:" + ca}, "renew_etcd_ca.yml",
		},
		"a wrong clock":           {func(f *fleet) { f.seen["w2"].Clock = now.Add(2 * year) }, []string{"warning clock_skew w2:"}, "audit.yml"},
		"a member is unreachable": {func(f *fleet) { f.seen["e1"] = nil }, []string{"critical host_absent e1:"}, "audit.yml"},
		"only the workers answer": {
			func(f *fleet) {
				f.seen = map[string]*Observation{"w1": f.seen["w1"], "w2": f.seen["w2"]}
				f.dir("w2").Leaves[etcdplan.NodeCert] = f.etcdLeaf(etcdplan.NodeCert, "w2", -day)
			},
			append(onMembers("critical host_absent", ""), "critical host_absent cp1:", "critical host_absent cp2:",
				"critical expired w2:"+etcdDir+"/node-w2.pem"), ".yml",
		},
		"a worker has a key to etcd that nothing uses": {
			func(f *fleet) { f.variables["w1"]["cilium_identity_allocation_mode"] = "crd" },
			[]string{"warning unused_key w1:" + etcdDir + "/node-w1-key.pem"}, "rotate_etcd_ca.yml",
		},
		"that key has ended, and only the other worker's counts": {
			func(f *fleet) {
				f.variables["w1"]["kube_network_plugin"], f.variables["w2"]["kube_network_plugin"] = "flannel", "calico"
				f.dir("w1").Leaves[etcdplan.NodeCert] = f.etcdLeaf(etcdplan.NodeCert, "w1", -day)
			},
			[]string{"warning unused_key w2:" + etcdDir + "/node-w2-key.pem"}, "rotate_etcd_ca.yml",
		},
		"a worker's variable is junk": {
			func(f *fleet) { f.variables["w1"]["ip"] = "10.0.0.256" }, []string{"critical bad_inventory w1:"}, "audit.yml",
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, 2)
			test.plant(f)
			report := f.report()
			require.ElementsMatch(t, test.want, faults(report))
			assert.True(t, strings.HasSuffix(report.Findings[0].Fix, test.fix), "the fix is %q", report.Findings[0].Fix)
			assert.EqualValues(t, strings.Fields(test.want[0])[0], report.Verdict)
		})
	}
}

func TestAWorkersReportCannotSpoilTheAuditOfOthers(t *testing.T) {
	packed := func(f *fleet, spoil func(*Observation)) string {
		spoil(f.seen["w1"])
		return f.surveys()["w1"]
	}
	for name, survey := range map[string]func(*fleet) string{
		"none":       func(*fleet) string { return "none" },
		"cut short":  func(f *fleet) string { return f.surveys()["w1"][:1000] + "..." },
		"not text":   func(f *fleet) string { return f.survey("w1", map[string]int{"a": 1}) },
		"not packed": func(f *fleet) string { return f.survey("w1", "e30=") },
		"empty":      func(f *fleet) string { return packed(f, func(o *Observation) { o.Etcd, o.Kube = nil, nil }) },
		"huge": func(f *fleet) string {
			return packed(f, func(o *Observation) { o.Problems = []string{strings.Repeat("x", maxWorkerReport)} })
		},
		"of an impossible shape": func(f *fleet) string {
			return packed(f, func(o *Observation) { o.Kube.Credentials[kubeplan.KubeletConf] = state.Credential{} })
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := troubled(t, 2)
			surveys := f.surveys()
			before := f.judge(surveys)
			surveys["w1"] = survey(f)
			after := f.judge(surveys)
			assert.Subset(t, after.Findings, before.Findings)
			assert.Len(t, after.Findings, len(before.Findings)+1)
			assert.Equal(t, Host{Name: "w1", Roles: []string{"worker"}, Severity: Critical, Processes: []Process{}, Files: []File{}}, after.Hosts[5])
			before.Hosts[5] = after.Hosts[5]
			assert.JSONEq(t, encode(before.Hosts, ""), encode(after.Hosts, ""))
		})
	}
}

func TestDaysLeftAreRoundedDownOverAnySpan(t *testing.T) {
	h := &hostAudit{judge: &judge{now: now}}
	cert := *newFleet(t, 0).kubeCA.Cert
	for end, days := range map[time.Time]int64{
		now: 0, now.Add(day - time.Second): 0, now.Add(-time.Second): -1, now.Add(-day): -1, now.AddDate(400, 0, 0): 146097,
	} {
		cert.NotAfter = end
		assert.Equal(t, days, h.describe([]*x509.Certificate{&cert}, "", "")[0].DaysLeft, end)
	}
}
