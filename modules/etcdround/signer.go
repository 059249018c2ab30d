package etcdround

import (
	"crypto/x509"
	"time"

	etcdapply "clustercerts/internal/etcd/apply"
	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
)

// whoSigns tells the planner of the operator's CA or the outside signer. It returns the CAs that an intermediate must be under.
func whoSigns(args Args, planner *etcdapply.Planner) (roots pki.Certs, err error) {
	outside, err := args.IsSet("etcd_certs")
	if err != nil {
		return nil, err
	}
	members, now := planner.Cluster.Members(), planner.Cluster.Now()
	keyless := len(members) > 0 && members[0].Vars.Signs == "leaves"
	planner.Goal.Outside, planner.Goal.Keyless = outside, keyless
	if args.SignedCA != nil {
		planner.Signed = args.SignedCA.Value
	}
	switch {
	case len(members) == 0:
	case keyless && (!outside || args.CACert == ""):
		err = finding.Refuse(finding.BadInventory, "set etcd_certs_ca_cert, and etcd_certs_sign_command or etcd_certs_sign_dir",
			"etcd_certs_signs is leaves, which needs an outside signer and the certificate of its CA")
	case outside && args.CAKey != "":
		err = finding.Refuse(finding.BadInventory, "unset one of them", "both etcd_certs_ca_key and an outside signer are set")
	case args.CACert == "":
	case keyless:
		planner.Own.Cert, err = signersCA(args.CACert, now)
	case outside:
		roots, err = pki.ParseCerts([]byte(args.CACert))
		err = unusable(err)
	case args.CAKey == "":
		err = finding.Refuse(finding.BadInventory, "set etcd_certs_ca_key too, or an outside signer",
			"with etcd_certs_ca_cert, etcd_certs_ca_key is required")
	default:
		planner.Own, err = ownCA(args, now)
	}
	return roots, err
}

func signersCA(text string, now time.Time) (*x509.Certificate, error) {
	chain, err := pki.ParseCerts([]byte(text))
	if err != nil {
		return nil, unusable(err)
	}
	ca, err := pki.IssuingCA(chain)
	if err == nil {
		err = pki.CheckCA(ca, now)
	}
	return ca, unusable(err)
}

func unusable(err error) error {
	if err == nil {
		return nil
	}
	return finding.Refuse(finding.BadInventory, "it holds the signer's CA as PEM text, not a path: use lookup('file', ...)",
		"cannot use etcd_certs_ca_cert: %v", err)
}

func ownCA(args Args, now time.Time) (pki.CA, error) {
	ca, err := pki.LoadCA([]byte(args.CACert), []byte(args.CAKey), string(args.Passphrase), now)
	if err != nil {
		return ca, finding.Refuse(finding.BadInventory, "both hold PEM text, not a path: use lookup('file', ...) or Ansible Vault",
			"cannot use etcd_certs_ca_cert and etcd_certs_ca_key: %v", err)
	}
	return ca, nil
}
