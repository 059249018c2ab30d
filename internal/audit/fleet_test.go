package audit

import (
	"crypto"
	"crypto/x509"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"clustercerts/internal/ansible"
	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/finding"
	"clustercerts/internal/inventory"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/pki"
	"clustercerts/internal/state"
)

const (
	day     = inventory.Day
	year    = 365 * day
	etcdDir = "/etc/ssl/etcd/ssl"
	kubeDir = "/etc/kubernetes/ssl"
	pkiDir  = "/var/lib/kubelet/pki"
)

var (
	now   = time.Date(2030, 6, 1, 12, 0, 0, 0, time.UTC)
	ecdsa = pki.KeySpec{Type: "ecdsa"}
)

// fleet is a healthy cluster as its hosts would report it: three members, two control planes and the workers.
type fleet struct {
	*testing.T
	groups         inventory.Groups
	etcdCA, kubeCA pki.CA
	variables      map[string]Variables
	seen           map[string]*Observation
}

func newFleet(t *testing.T, workers int) *fleet {
	f := &fleet{
		T: t, groups: inventory.Groups{"etcd": {"e1", "e2", "e3"}, "kube_control_plane": {"cp1", "cp2"}},
		variables: map[string]Variables{}, seen: map[string]*Observation{},
	}
	f.etcdCA, f.kubeCA = f.newCA("etcd-ca", 99*year), f.newCA("kubernetes", 9*year)
	for i := range workers {
		f.groups["kube_node"] = append(f.groups["kube_node"], fmt.Sprint("w", i+1))
	}
	for group, names := range f.groups {
		for i, name := range names {
			f.variables[name] = Variables{
				"inventory_hostname": name, "group_names": group, "ipv4_stack": true, "dns_domain": "cluster.local", "kube_network_plugin": "cilium",
				"etcd_cert_dir": etcdDir, "kube_config_dir": "/etc/kubernetes", "certificates_key_size": 2048, "certificates_duration": 36500,
				"etcd_certs_key_type": "ecdsa", "kube_asymmetric_encryption_algorithm": "ECDSA-P256", "cilium_identity_allocation_mode": "kvstore",
			}
			f.seen[name] = &Observation{Clock: now, Etcd: f.etcdReport(name, group == "etcd")}
			if group != "etcd" {
				f.seen[name].Kube = f.kubeHost(name, group != "kube_node", time.Duration(300-i%170)*day)
			}
		}
	}
	return f
}

func (f *fleet) newCA(name string, left time.Duration) pki.CA {
	ca, err := pki.NewCA(name, ecdsa, year+left, now.Add(-year))
	require.NoError(f, err)
	return ca
}

func pairAt(certPath, keyPath string, cert *x509.Certificate, key crypto.PublicKey) state.Pair {
	file := func(path string) state.File { return state.File{Path: path, Exists: true, Mode: 0o600} }
	return state.Pair{
		Cert: state.CertFile{File: file(certPath), Certs: pki.Certs{cert}},
		Key:  state.KeyFile{File: file(keyPath), ID: pki.KeyIDOf(key)},
	}
}

// issue makes a pair that lives for a year, of which so much is left.
func (f *fleet) issue(ca pki.CA, identity pki.Identity, left time.Duration, certPath, keyPath string) state.Pair {
	key, err := pki.NewKey(ecdsa)
	require.NoError(f, err)
	identity.Validity = max(year, left)
	cert, err := ca.Issue(identity, key.Public(), now.Add(left-identity.Validity))
	require.NoError(f, err)
	return pairAt(certPath, keyPath, cert, key.Public())
}

func (f *fleet) etcdLeaf(kind etcdplan.Kind, host string, left time.Duration) state.Pair {
	identity := etcdplan.Identity(kind, host, pki.Names{"localhost", "127.0.0.1", "e1", "e2", "e3"}, 0)
	return f.issue(f.etcdCA, identity, left, etcdDir+"/"+kind.CertName(host), etcdDir+"/"+kind.KeyName(host))
}

func (f *fleet) etcdReport(name string, member bool) *etcdplan.Report {
	ca := pairAt(etcdDir+"/ca.pem", etcdDir+"/ca-key.pem", f.etcdCA.Cert, f.etcdCA.Key.Public())
	report := &etcdplan.Report{Clock: now, Dir: etcdplan.Dir{CA: ca, Leaves: map[etcdplan.Kind]state.Pair{}}}
	if !member {
		report.Dir.CA.Key, report.Dir.Leaves[etcdplan.NodeCert] = state.KeyFile{}, f.etcdLeaf(etcdplan.NodeCert, name, 98*year)
		return report
	}
	own := f.etcdLeaf(etcdplan.MemberCert, name, 98*year)
	report.Dir.Leaves[etcdplan.MemberCert], report.Dir.Leaves[etcdplan.AdminCert] = own, f.etcdLeaf(etcdplan.AdminCert, name, 98*year)
	report.Dir.Copies = []etcdplan.Copy{{Host: "cp1", HasKey: true}}
	port := state.Port{
		Address: "192.0.2.1:2379", CA: ca.Cert, Pair: own, Served: own.Cert.Certs, Subjects: [][]byte{f.etcdCA.Cert.RawSubject},
		Trust: map[string]state.Trust{pki.Fingerprint(f.etcdCA.Cert): {Trusted: true}},
	}
	report.Processes = []state.EtcdProcess{{Service: "etcd", Running: true, Started: now.Add(-day), Client: port}}
	return report
}

func (f *fleet) kubeHost(name string, controlPlane bool, left time.Duration) *kubeplan.Host {
	ca := pairAt(kubeDir+"/ca.crt", kubeDir+"/ca.key", f.kubeCA.Cert, f.kubeCA.Key.Public())
	running := state.KubeProcess{PID: 1, Started: now.Add(-day)}
	host := &kubeplan.Host{
		Now: now, Components: map[string]state.KubeProcess{kubeplan.Kubelet: running},
		Kubelet:     kubeplan.KubeletState{NodeName: name, Rotates: true},
		Credentials: map[string]state.Credential{kubeplan.KubeletCert: f.selfSigned(name, left)},
	}
	login, current := f.credential(kubeplan.KubeletConf, name, left), pkiDir+"/"+kubeplan.KubeletCurrentLink
	login.Cert.Path, login.Key.Path, login.Config.Embeds, login.Config.Refers = current, current, false, true
	host.Credentials[kubeplan.KubeletConf], host.Kubelet.Current = login, login.Pair
	if controlPlane {
		for _, kind := range []string{kubeplan.APIServerCert, "apiserver-kubelet-client", kubeplan.AdminConf, "scheduler.conf"} {
			host.Credentials[kind] = f.credential(kind, name, left)
		}
		host.Components[kubeplan.APIServer], host.Components[kubeplan.Scheduler] = running, running
	} else {
		ca.Key = state.KeyFile{}
	}
	host.Authorities = map[kubeplan.CA]state.Pair{kubeplan.ClusterCA: ca}
	return host
}

func (f *fleet) credential(name, host string, left time.Duration) state.Credential {
	kind := kubeplan.KindNamed(name)
	identity := pki.Identity{CommonName: kind.CommonName, Organization: kind.Organization, Usages: kind.Usages}
	switch name {
	case kubeplan.KubeletConf:
		identity.CommonName = "system:node:" + host
	case kubeplan.APIServerCert:
		identity.Names, _ = f.settings(host).Kube.APIServerNames()
		fallthrough
	case "apiserver-kubelet-client":
		return state.Credential{Pair: f.issue(f.kubeCA, identity, left, kubeDir+"/"+name+".crt", kubeDir+"/"+name+".key")}
	}
	pair := f.issue(f.kubeCA, identity, left, "/etc/kubernetes/"+name, "/etc/kubernetes/"+name)
	context := state.KubeContext{Server: "https://127.0.0.1:6443", User: "user", CA: pki.Certs{f.kubeCA.Cert}, NamesCA: true, Embeds: true}
	return state.Credential{Pair: pair, Config: &state.Kubeconfig{File: pair.Cert.File, KubeContext: context}}
}

func (f *fleet) selfSigned(host string, left time.Duration) state.Credential {
	identity := pki.Identity{CommonName: host + "@1", Names: pki.Names{host}}
	return state.Credential{Pair: f.issue(f.newCA(host+"-ca@1", year), identity, left, pkiDir+"/kubelet.crt", pkiDir+"/kubelet.key")}
}

func (f *fleet) settings(host string) Settings {
	settings, err := f.variables[host].Settings()
	require.NoError(f, err)
	return settings
}

func (f *fleet) dir(host string) *etcdplan.Dir { return &f.seen[host].Etcd.Dir }

// survey is what the action plugin would return for the host, with this report.
func (f *fleet) survey(host string, report any) string {
	envelope := map[string]any{"Inventory": f.variables[host], "Report": report, "Received": now.Unix()}
	if report == nil {
		envelope["Problem"] = "ssh: connect to host " + host + " port 22: Connection timed out"
	}
	text, err := ansible.Pack(envelope).MarshalText()
	require.NoError(f, err)
	return string(text)
}

func (f *fleet) surveys() map[string]string {
	surveys := map[string]string{}
	for name, observed := range f.seen {
		surveys[name] = f.survey(name, nil)
		if observed != nil {
			packed, err := observed.Pack()
			require.NoError(f, err)
			surveys[name] = f.survey(name, packed)
		}
	}
	return surveys
}

func (f *fleet) judge(surveys map[string]string) Report {
	cluster := Cluster{Groups: f.groups, Now: now}
	for _, name := range f.groups.All() {
		cluster.Surveys = append(cluster.Surveys, ReadSurvey(name, surveys[name], f.groups))
	}
	return cluster.Judge()
}

func (f *fleet) report() Report { return f.judge(f.surveys()) }

// faults has a line for each finding but the keys that every stock member has.
func faults(report Report) []string {
	var lines []string
	for _, f := range report.Findings {
		if f.Code != finding.ForeignKeys || f.Severity != Info {
			lines = append(lines, fmt.Sprintf("%s %s %s:%s", f.Severity, f.Code, f.Host, f.Path))
		}
	}
	return slices.Compact(lines)
}

// troubled is a fleet after some years of neglect.
func troubled(t *testing.T, workers int) *fleet {
	f := newFleet(t, workers)
	f.seen["cp1"].Kube.Credentials[kubeplan.APIServerCert] = f.credential(kubeplan.APIServerCert, "cp1", 9*day)
	f.seen["cp2"].Kube.Credentials["scheduler.conf"].Config.Modified = now
	for i := 4; i < workers; i += 9 {
		name := fmt.Sprint("w", i)
		f.seen[name].Kube.Credentials[kubeplan.KubeletCert] = f.selfSigned(name, time.Duration(i%140-60)*day)
	}
	for i := 77; i < workers; i += 150 {
		f.seen[fmt.Sprint("w", i)] = nil
	}
	return f
}
