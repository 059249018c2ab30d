package policy

import (
	"cmp"
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"time"

	"clustercerts/internal/pki"
)

// Codes for a restart that is refused, or that failed.
const (
	QuorumAtRisk    Code = "quorum_at_risk"
	WouldNotStart   Code = "would_not_start"
	WouldNotRejoin  Code = "would_not_rejoin"
	WouldLoseClient Code = "would_lose_client"
	LockUnavailable Code = "lock_unavailable"
	RestartFailed   Code = "restart_failed"
)

const allowOutageHint = "set etcd_certs_allow_outage=true (the module's allow_outage)"

// Membership is the live member list, as one member sees it.
type Membership struct {
	// Problem says why there is no list.
	Problem string `json:",omitempty"`
	// ID is the cluster's, in hexadecimal.
	ID      string `json:",omitempty"`
	Self    uint64
	Members []Member `json:",omitempty"`
	// Committed is the highest raft index that any member reported on the first asking.
	Committed uint64
}

// Member is one entry of the list, with its status.
type Member struct {
	ID                   uint64
	Name                 string
	PeerURLs, ClientURLs []string
	IsLearner            bool `json:",omitempty"`
	// Problem says why there is no status.
	Problem         string `json:",omitempty"`
	Leader, Applied uint64
	Corrupt         bool  `json:",omitempty"`
	DatabaseSize    int64 `json:",omitempty"`
}

// Leader is the member that most members follow, or 0.
func (m Membership) Leader() uint64 {
	var leader uint64
	votes := map[uint64]int{}
	for _, member := range m.Members {
		if member.Problem == "" && member.Leader != 0 {
			if votes[member.Leader]++; votes[member.Leader] > votes[leader] {
				leader = member.Leader
			}
		}
	}
	return leader
}

// Leads reports whether the member that was asked is the leader.
func (m Membership) Leads() bool { return m.Self != 0 && m.Leader() == m.Self }

// Own is the entry of the member that was asked.
func (m Membership) Own() Member {
	for _, member := range m.Members {
		if member.ID == m.Self {
			return member
		}
	}
	return Member{Problem: cmp.Or(m.Problem, "it is not in the member list")}
}

// Ailment says why a member cannot be counted on, or "" if it can.
func (m Membership) Ailment(member Member) string {
	switch {
	case member.Problem != "":
		return "is unreachable (" + member.Problem + ")"
	case member.Leader == 0 || member.Leader != m.Leader():
		return "has no leader"
	case member.Applied < m.Committed:
		return "has not caught up"
	default:
		return ""
	}
}

// Gate refuses a restart unless the other voting members hold quorum without this one.
func Gate(service string, cluster Membership) error {
	refuse := func(hint, format string, args ...any) error {
		return Refuse(QuorumAtRisk, hint, "refusing to restart %s: %s", service, fmt.Sprintf(format, args...))
	}
	if len(cluster.Members) == 0 {
		return refuse("run recover_etcd.yml if TLS is broken, or "+allowOutageHint, "cannot read the member list: %s", cluster.Problem)
	}
	if cluster.Self == 0 || cluster.Own().ID != cluster.Self {
		return refuse("check ETCD_NAME, or "+allowOutageHint, "this member is not in the live member list")
	}
	var voters, remaining int
	var names, ailments []string
	for _, member := range cluster.Members {
		if member.Corrupt {
			return refuse("repair the member and disarm the alarm, or "+allowOutageHint, "%s reports a CORRUPT alarm", member.Name)
		}
		if member.IsLearner {
			continue
		}
		voters++
		if ailment := cluster.Ailment(member); member.ID != cluster.Self && ailment != "" {
			names, ailments = append(names, member.Name), append(ailments, member.Name+" "+ailment)
		} else if member.ID != cluster.Self {
			remaining++
		}
	}
	switch {
	case remaining > voters/2:
		return nil
	case len(ailments) == 0:
		return refuse(allowOutageHint, "a cluster of %d has no quorum without it", voters)
	default:
		return refuse("bring "+strings.Join(names, " and ")+" back, or "+allowOutageHint,
			"%s, so %d of %d members would remain", strings.Join(ailments, "; "), remaining, voters)
	}
}

// CheckStart refuses files with which etcd would not start, or would be of no use to its peers and clients.
func CheckStart(process EtcdProcess, now time.Time) error {
	for _, port := range process.Ports() {
		problems := checkFiles(Pair{Cert: port.Pair.Cert, Key: port.Pair.Key})
		if port.CA.Path != "" && (!port.CA.Exists || port.CA.Problem != "") {
			problems = append(problems, found(Unreadable, port.CA.Path, "%s", cmp.Or(port.CA.Problem, "it does not exist")))
		}
		if len(problems) > 0 {
			return Refuse(WouldNotStart, "run etcd_certs.yml to repair the files",
				"refusing to restart %s: it would not start: %s", process.Service, problems[0])
		}
		usages := []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
		if port.Address == process.Peer.Address {
			usages = append(usages, x509.ExtKeyUsageClientAuth)
		}
		for _, usage := range usages {
			if err := Verify(port.Pair.Cert.Certs, port.CA.Certs, usage, now); port.CA.Path != "" && err != nil {
				return Refuse(WouldNotRejoin, "put the CA back in the file, or run etcd_certs.yml",
					"refusing to restart %s: %s does not verify against %s: %v", process.Service, port.Pair.Cert.Path, port.CA.Path, err)
			}
		}
	}
	return nil
}

// Verify checks a chain as a TLS stack would.
func Verify(chain, roots pki.Certs, usage x509.ExtKeyUsage, now time.Time) error {
	_, err := chain[0].Verify(x509.VerifyOptions{
		Roots: roots.Pool(), Intermediates: chain[1:].Pool(), KeyUsages: []x509.ExtKeyUsage{usage}, CurrentTime: now,
	})
	return err
}

// Hosts lists the hosts of every member's URLs.
func (m Membership) Hosts() pki.Names {
	var names pki.Names
	for _, member := range m.Members {
		names = names.With(URLHosts(slices.Concat(member.PeerURLs, member.ClientURLs)))
	}
	return names
}

// URLHosts returns the hosts of URLs such as https://[::1]:2379.
func URLHosts(urls []string) pki.Names {
	var names pki.Names
	for _, url := range urls {
		_, address, _ := strings.Cut(url, "://")
		if colon := strings.LastIndex(address, ":"); colon >= 0 {
			host, _ := pki.ParseNames(address[:colon])
			names = names.With(host)
		}
	}
	return names
}
