package etcdcert

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"path/filepath"
	"slices"
	"time"

	"clustercerts/internal/ansible"
	"clustercerts/internal/etcd"
	"clustercerts/internal/etcddir"
	"clustercerts/internal/etcdpki"
	"clustercerts/internal/finding"
	"clustercerts/internal/inventory"
	"clustercerts/internal/pki"
	"clustercerts/internal/plan"
	"clustercerts/internal/state"
)

// job is the wanted state, from an order or from the options and the host alone.
type job struct {
	want etcdpki.Wanted
	// signer is set when this task may sign for itself.
	signer *x509.Certificate
	local  state.EtcdProcess
}

func newJob(args Args, now time.Time) (job, error) {
	if args.Order != nil {
		return job{want: args.Order.Value}, nil
	}
	j := job{want: etcdpki.Wanted{
		Host: string(args.Host), Dir: args.CertDir, Owner: args.Owner, Group: args.Group, Now: now,
		Key: pki.KeySpec{Type: args.KeyType, Bits: args.KeySize}, Force: args.Force, Prune: args.Prune,
		PluginDirs: []string{"/etc/calico/certs", "/etc/cilium/certs"}, Leaves: map[etcdpki.Kind]plan.Leaf{},
	}}
	// Another directory may hold a pair of the same name, for a trial or for another etcd.
	j.want.OnlyHardLinks = filepath.Clean(args.CertDir) != "/etc/ssl/etcd/ssl"
	names, err := inventory.Names("names", args.Names...)
	if err != nil {
		return j, err
	}
	if err := j.observeEtcd(args); err != nil {
		return j, err
	}
	dir, err := etcddir.Observe(j.want)
	if err != nil {
		return j, err
	}
	j.chooseIssuers(dir, args.Delivery)
	for _, kind := range args.Kinds {
		required := pki.Names{"localhost", "127.0.0.1"}.With(names)
		offered := required.With(pki.Names{"::1"}, j.local.Advertised, j.local.Cluster.Hosts())
		leaf := plan.Leaf{
			Identity: etcdpki.Identity(kind, j.want.Host, offered, time.Duration(args.Days)*inventory.Day),
			Exact:    args.Force || args.Prune, RenewBefore: time.Duration(args.RenewBefore),
		}
		if kind == etcdpki.MemberCert {
			leaf.Required = required
		}
		j.want.Leaves[kind] = etcdpki.Succeeding(leaf, kind, dir.Leaves[kind].Cert.Certs, dir.CA.Cert.Certs, j.want.Issuers.Leaf())
	}
	return j, nil
}

// observeEtcd looks only at an etcd that uses this directory.
func (j *job) observeEtcd(args Args) error {
	manifests := cmp.Or(args.ManifestDir, filepath.Join(args.ConfigDir, "manifests"))
	j.want.Referenced = etcddir.ReferencedByKubernetes(args.CertDir, args.ConfigDir, manifests)
	config, installed, err := etcd.Target{Service: "etcd", EnvFile: args.EnvFile}.Load()
	files := etcddir.Within(args.CertDir, config.Files())
	if err != nil || !installed || len(files) == 0 {
		return err
	}
	j.want.Referenced = append(j.want.Referenced, files...)
	j.local, err = config.Observe(context.Background())
	return err
}

// chooseIssuers signs with the CA whose key is here, the one that signed the member's leaf first.
func (j *job) chooseIssuers(dir etcdpki.Dir, delivery *ansible.Packed[etcddir.Delivery]) {
	bundle := dir.CA.Cert.Certs
	held := slices.DeleteFunc(slices.Clone(bundle), func(ca *x509.Certificate) bool { return !dir.HoldsKey(ca) })
	if j.signer = dir.Leaves[etcdpki.MemberCert].Cert.Certs.Issuer(held); j.signer == nil {
		j.signer = held.Leaf()
	}
	switch {
	case delivery != nil && len(bundle) == 0:
		j.want.Issuers, j.want.Trust = delivery.Value.Issuer, delivery.Value.Issuer
	case j.signer != nil:
		j.want.Issuers = slices.Concat(pki.Certs{j.signer}, held).Unique()
	default:
		j.want.Issuers = bundle
	}
}

// checkSigner matters because a leaf is live the moment it is written.
func (j job) checkSigner(changes []etcdpki.Change) error {
	issues := slices.ContainsFunc(changes, func(c etcdpki.Change) bool { return c.Action == etcdpki.IssueLeaf })
	switch {
	case !issues || j.signer == nil:
	case j.want.Now.After(j.signer.NotAfter):
		return finding.Refuse(finding.CAExpired, "run recover_etcd.yml", "the CA expired on %s", pki.Date(j.signer.NotAfter))
	case j.local.Rejects(j.signer):
		return finding.Refuse(finding.CAUntrusted, "run etcd_certs.yml, which looks at the whole cluster",
			"refusing to issue: the running etcd does not trust the CA whose key is in %s", filepath.Join(j.want.Dir, etcdpki.CAKeyFile))
	}
	return nil
}

// obtain returns the certificates to install, or else the request that a CA holder must answer.
func (j job) obtain(session *etcddir.Session, given *ansible.Packed[etcddir.Delivery]) (etcddir.Delivery, *etcddir.Request, error) {
	if given != nil {
		return given.Value, nil, nil
	}
	request, err := session.Request()
	if request == nil || j.signer == nil {
		return etcddir.Delivery{}, request, err
	}
	host := etcdpki.Host{Report: &etcdpki.Report{Dir: session.Before}}
	grant := etcddir.GrantFor(etcdpki.Order{Host: host, Wanted: j.want, Changes: session.Changes})
	batch := etcddir.Batch{Issuer: pki.Certs{j.signer}, Now: j.want.Now, Grants: map[string]etcddir.Grant{j.want.Host: grant}}
	deliveries, failures, err := etcddir.Sign(j.want.Dir, batch, map[string]etcddir.Request{j.want.Host: *request})
	return deliveries[j.want.Host], nil, errors.Join(err, failures[j.want.Host])
}
