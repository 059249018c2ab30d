package plan

import (
	"slices"

	"clustercerts/internal/rules"
)

// Credential is one of the certificates that a host may have, with the hosts that need it.
type Credential struct {
	rules.Credential
	// Label is its name in the audit, and On says in words what neededBy decides.
	Label, On string
	neededBy  func(Host) bool
}

// Credentials is every certificate that is renewed. Its file is named after the row and the host, as Kubespray does.
var Credentials = []Credential{
	{
		Credential: rules.Credential{
			Name: string(MemberCert), Purpose: "Proves this member to its clients and to the other members", Users: "etcd and etcd-events",
			Component: "etcd", Live: true, Usages: slices.Concat(rules.Client, rules.Server),
		},
		Label: "etcd member", On: "Members", neededBy: Host.isMember,
	},
	{
		Credential: rules.Credential{
			Name: string(AdminCert), Purpose: "Lets etcdctl into etcd", Users: "etcdctl, and Kubespray's health checks and backups",
			Usages: rules.Client,
		},
		Label: "etcd admin", On: "Members", neededBy: Host.isMember,
	},
	{
		Credential: rules.Credential{
			Name: string(NodeCert), Purpose: "Lets this host into etcd", Users: "kube-apiserver, and a network plugin that uses etcd",
			Component: "kube-apiserver", Live: true, Usages: rules.Client,
		},
		Label: "etcd client", On: "Control planes; workers with Calico or Cilium on etcd", neededBy: Host.IsClient,
	},
}

// Kinds lists the rows of Credentials.
var Kinds = func() (kinds []Kind) {
	for _, credential := range Credentials {
		kinds = append(kinds, Kind(credential.Name))
	}
	return kinds
}()

// Row is the kind's entry in Credentials.
func (k Kind) Row() Credential {
	if k.Role() == ClientCert {
		return clientRow
	}
	return Credentials[slices.Index(Kinds, k.Role())]
}

func (h Host) isMember() bool { return h.Vars.IsMember() }
