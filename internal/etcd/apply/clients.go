package apply

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"clustercerts/internal/ansible"
	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/files/certstore"
	"clustercerts/internal/finding"
	"clustercerts/internal/inventory"
	"clustercerts/internal/observe"
	"clustercerts/internal/pki"
	"clustercerts/internal/state"
)

// SurveyClient is Survey for one declared client on this host.
func SurveyClient(client inventory.EtcdClient, vars inventory.Etcd) (etcdplan.Report, error) {
	dir, err := Observe(etcdplan.ClientHost(client, vars, vars).Places(nil))
	return etcdplan.Report{Clock: time.Now(), Dir: dir, Client: client.ID()}, err
}

// AddClients puts the declared clients beside the cluster's hosts. One whose host has no survey is outside --limit.
func AddClients(
	cluster etcdplan.Cluster, clients []inventory.EtcdClient, surveys []ansible.Survey[inventory.Etcd, etcdplan.Report],
) (etcdplan.Cluster, error) {
	first := slices.IndexFunc(cluster.Hosts, func(h etcdplan.Host) bool { return h.Vars.IsMember() && h.Report != nil })
	if len(clients) == 0 || first < 0 {
		return cluster, nil
	}
	member := cluster.Hosts[first].Vars
	if !member.Managed() {
		return cluster, finding.Refuse(finding.BadInventory, "unset it",
			"etcd_certs_clients is set, but cert_management is none, or kubeadm manages etcd")
	}
	if err := cluster.CheckClients(clients); err != nil {
		return cluster, err
	}
	for _, client := range clients {
		host := etcdplan.ClientHost(client, member, member)
		for _, survey := range surveys {
			// A survey that failed does not say which of its host's clients it was for.
			isOwn := survey.Report != nil && survey.Report.Client == client.ID()
			if survey.Host != string(client.Host) || host.Report != nil || !isOwn && survey.Report != nil {
				continue
			}
			host = etcdplan.ClientHost(client, member, survey.Variables)
			if host.Report, host.Problem, host.InPlay = survey.Report, survey.Problem, true; isOwn {
				host.Skew = survey.Report.Clock.Sub(survey.Received)
			}
		}
		cluster.Hosts = append(cluster.Hosts, host)
	}
	return cluster, nil
}

// observeClient sees only the client's own files. The rest of the directory may be etcd's, or anyone's.
func observeClient(want etcdplan.Wanted) (etcdplan.Dir, error) {
	r, kind := &reader{dir: want.Dir}, want.Client
	dir := etcdplan.Dir{
		CA:     state.Pair{Cert: r.bundle(r.path(etcdplan.CAFile))},
		Leaves: map[etcdplan.Kind]state.Pair{kind: r.pair(kind.CertName(""), kind.KeyName(""))},
	}
	for _, name := range []string{kind.KeyName(""), kind.CertName("")} {
		if certstore.Exists(certstore.Staged(r.path(name))) {
			dir.Leftovers = append(dir.Leftovers, filepath.Base(certstore.Staged(name)))
		}
	}
	if len(want.Owns) == 0 {
		return dir, r.err
	}
	owner, err := certstore.LookupOwner(want.Owner, want.Group)
	if err != nil {
		return dir, fmt.Errorf("the owner of %s: %w", want.Host, err)
	}
	dir.Misowned = slices.DeleteFunc(slices.Clone(want.Owns), func(name string) bool { return !keepsOut(r.path(name), owner) })
	return dir, cmp.Or(r.err, checkOwnerGetsIn(want))
}

// checkOwnerGetsIn refuses a client whose owner is kept out by what is not ours to give it: a parent, or etcd's own directory.
// It tries as that user, since groups and ACLs count.
func checkOwnerGetsIn(want etcdplan.Wanted) error {
	if len(want.Owns) == 0 || os.Geteuid() != 0 {
		return nil
	}
	needs := [][]string{{"-r", filepath.Join(want.Dir, etcdplan.CAFile)}, {"-x", want.Dir}}
	if slices.Contains(want.Owns, ".") {
		needs = nil
	}
	for dir := want.Dir; dir != "/"; {
		dir = filepath.Dir(dir)
		needs = append(needs, []string{"-x", dir})
	}
	for _, need := range slices.Backward(needs) {
		if _, err := os.Stat(need[1]); err != nil {
			continue
		}
		test := exec.Command("test", need...)
		test.Dir, test.SysProcAttr = "/", &syscall.SysProcAttr{Credential: loginOf(want.Owner)}
		if err := test.Run(); test.ProcessState == nil {
			return fmt.Errorf("cannot try the files of %s as %s: %w", want.Host, want.Owner, err)
		} else if err != nil {
			return finding.Refuse(finding.WrongOwner, "give it a dir of its own in etcd_certs_clients, in a place that its owner can enter",
				"%s is closed to %s, who could not read the files of %s", need[1], want.Owner, want.Host)
		}
	}
	return nil
}

// loginOf takes a user that only has a number, as a container's does, to be in the group of that number.
func loginOf(owner string) *syscall.Credential {
	found, _ := certstore.LookupOwner(owner, "0")
	login := &syscall.Credential{Uid: uint32(found.UID), Gid: uint32(found.UID)}
	if account, err := user.LookupId(strconv.Itoa(found.UID)); err == nil {
		groups, _ := account.GroupIds()
		for _, group := range append([]string{account.Gid}, groups...) {
			id, _ := strconv.ParseUint(group, 10, 32)
			login.Groups = append(login.Groups, uint32(id))
		}
		login.Gid = login.Groups[0]
	}
	return login
}

// keepsOut reports a file or directory that is another user's, and closed to the rest.
func keepsOut(path string, owner certstore.Owner) bool {
	info, err := os.Lstat(path)
	if err != nil {
		return false
	}
	stat, known := info.Sys().(*syscall.Stat_t)
	isOpen := info.Mode().Perm()&0o004 != 0 || info.IsDir() && info.Mode().Perm()&0o011 != 0
	return known && int(stat.Uid) != owner.UID && !isOpen
}

// loose finds the certificates that one of the CAs has signed, and that are under no name of Kubespray's.
func (r *reader) loose(names, spokenFor []string, cas pki.Certs) []etcdplan.Loose {
	var found []etcdplan.Loose
	for _, name := range names {
		isCert := slices.Contains([]string{".pem", ".crt"}, filepath.Ext(name)) && !strings.HasSuffix(name, "-key.pem")
		if !isCert || name == etcdplan.CAFile || leafFile.MatchString(name) || certstore.IsLeftover(name) || slices.Contains(spokenFor, name) {
			continue
		}
		// Nothing here needs this file, so one that cannot be read is no reason to stop.
		file, _ := observe.Cert(r.path(name))
		if issuer := file.Certs.Issuer(cas); issuer != nil && !cas.HasCA(file.Certs[0]) {
			found = append(found, etcdplan.Loose{Name: name, Issuer: pki.KeyIDOf(issuer.PublicKey)})
		}
	}
	return found
}
