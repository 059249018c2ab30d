package plan

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"clustercerts/internal/finding"
	"clustercerts/internal/inventory"
	"clustercerts/internal/job"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
)

// A declared client is planned like a worker of its own, with one pair and a ca.pem.
// So every phase, rehearsal and check covers it, and only its files are special.

// ClientCert is the role of a declared client's certificate.
const ClientCert Kind = "client"

var clientRow = Credential{
	Credential: rules.Credential{
		Name: string(ClientCert), Purpose: "Lets a client from etcd_certs_clients into etcd", Users: "that client", Usages: rules.Client,
	},
	Label: "etcd declared client",
}

// ClientKind names the client's files.
func ClientKind(client inventory.EtcdClient) Kind {
	return ClientCert.At(client.Stem()+".pem", client.Stem()+"-key.pem")
}

// ClientHost stands for the client. Its certificate follows the member's rules, and its files those of its own host.
func ClientHost(client inventory.EtcdClient, member, own inventory.Etcd) Host {
	vars := inventory.Etcd{
		Host: inventory.Host{Name: inventory.HostName(client.ID())}, Group: own.Group, Owner: cmp.Or(client.Owner, own.Owner),
		CertDir: path.Clean(cmp.Or(client.Dir, own.CertDir)),
		KeyType: member.KeyType, KeySize: member.KeySize, Days: member.Days, RenewBefore: member.RenewBefore,
		Force: member.Force, Enforce: member.Enforce,
	}
	host := Host{Name: client.ID(), Vars: vars, Client: &Client{EtcdClient: client}}
	if kind := ClientKind(client); client.Owner != "" {
		host.Client.Owns = []string{kind.CertName(""), kind.KeyName("")}
		if vars.CertDir != path.Clean(own.CertDir) {
			host.Client.Owns = append(host.Client.Owns, CAFile, ".")
		}
	}
	return host
}

// Client is an entry of etcd_certs_clients, with the names in its directory that must be its owner's.
type Client struct {
	inventory.EtcdClient
	Owns []string
}

// Places says where the host's files are and how new ones are made.
func (h Host) Places(referenced []string) Wanted {
	want := Places(h.Vars, referenced)
	if h.Client != nil {
		want.Client, want.Owns = ClientKind(h.Client.EtcdClient), h.Client.Owns
	}
	return want
}

// CheckClients refuses entries that name no host, or whose files would be at odds.
func (c Cluster) CheckClients(clients []inventory.EtcdClient) error {
	refuse := func(hint, format string, args ...any) error {
		return finding.Refuse(finding.BadInventory, hint, "etcd_certs_clients: "+format, args...)
	}
	for i, client := range clients {
		known := func(hosts []string) bool { return slices.Contains(hosts, string(client.Host)) }
		switch {
		case !slices.ContainsFunc(slices.Collect(maps.Values(c.Groups)), known):
			return refuse("add it to the inventory, in any group", "%s is not a host of the inventory", client.Host)
		case strings.HasSuffix(string(client.Name), "-key"):
			return refuse("give it another name", "the certificate of %s would pass for a key", client.Name)
		}
		for _, other := range rules.Filter(clients[:i], func(other inventory.EtcdClient) bool { return other.Host == client.Host }) {
			if other.Name == client.Name {
				return refuse("list it once", "%s is listed twice", client.ID())
			}
			if client.Dir != "" && path.Clean(other.Dir) == path.Clean(client.Dir) && other.Owner != client.Owner {
				return refuse("give each a directory of its own", "%s and %s have one directory and two owners", other.ID(), client.ID())
			}
		}
	}
	return nil
}

// unseenClients are the declared clients that did not answer, or are outside --limit.
func (c Cluster) unseenClients() []Host {
	return c.where(func(h Host) bool { return h.Client != nil && h.Report == nil })
}

// CheckClientsSeen names the clients within --limit that could not be looked at, or is nil.
func (c Cluster) CheckClientsSeen() *finding.Refusal {
	var unseen job.Progress
	for _, host := range rules.Filter(c.unseenClients(), func(h Host) bool { return h.InPlay }) {
		message := fmt.Sprintf("%s was not checked (%s): %.300s", host.Name, finding.HostAbsent, strings.TrimSpace(host.Problem))
		unseen.Fail(finding.HostAbsent, message, "repair that, or take it out of etcd_certs_clients")
	}
	return unseen.Undone
}

// Loose is a certificate in the directory that is under none of Kubespray's names.
type Loose struct {
	Name   string
	Issuer pki.KeyID
}

// undeclared finds in the host's directory the certificates of clients that no run knows, and that a rotation would shut out.
func (c Cluster) undeclared() func(Host) []Loose {
	known := map[string]bool{}
	for _, name := range c.Groups.All() {
		known[name] = true
	}
	for _, host := range c.where(func(h Host) bool { return h.Client != nil }) {
		known[host.Name] = true
	}
	return func(host Host) []Loose {
		loose := rules.Filter(host.Report.Dir.Loose, func(l Loose) bool { return !known[strings.TrimSuffix(l.Name, ".pem")+"@"+host.Name] })
		for _, other := range host.Report.Dir.Copies {
			if other.Issuer != "" && !known[other.Host] {
				loose = append(loose, Loose{Name: other.Files[len(other.Files)-1], Issuer: other.Issuer})
			}
		}
		return loose
	}
}

// doomedPairs names the undeclared certificates that the job will leave without their CA.
func (c Cluster) doomedPairs(goal Goal) []finding.Finding {
	authority, _ := c.FindCA()
	dying := authority.Old
	if goal.Until == "rollback" {
		dying = authority.Next
	}
	holders, undeclared := map[string][]string{}, c.undeclared()
	for _, host := range c.answered() {
		for _, loose := range rules.Filter(undeclared(host), func(l Loose) bool { return l.Issuer.Fits(dying) }) {
			at := path.Join(host.Vars.CertDir, loose.Name)
			holders[at] = append(holders[at], host.Name)
		}
	}
	var findings []finding.Finding
	for _, at := range slices.Sorted(maps.Keys(holders)) {
		findings = append(findings, finding.New(finding.UndeclaredPair, finding.Some(holders[at])+":"+at,
			"whoever uses it is shut out by the phase retire; to keep that client, declare it in etcd_certs_clients"))
	}
	if dying == nil {
		return findings
	}
	return append(findings, c.doomedKeys(pki.Certs{dying})...)
}

func ownerChanges(want Wanted, dir Dir) []Change {
	var changes []Change
	for _, name := range dir.Misowned {
		changes = append(changes, Change{
			Action: SetOwner, Name: name, Findings: finding.One(finding.WrongOwner, want.path(name), "it does not belong to %s", want.Owner),
		})
	}
	return changes
}
