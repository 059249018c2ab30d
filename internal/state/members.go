package state

import (
	"cmp"
	"slices"
	"strings"

	"clustercerts/internal/pki"
)

func Overlap[S ~[]string, T ~[]string](a S, b T) bool {
	return slices.ContainsFunc(a, func(item string) bool { return slices.Contains(b, item) })
}

// Membership is the live member list, as one member sees it.
type Membership struct {
	// Problem says why there is no list.
	Problem string `json:",omitempty"`
	// TimedOut is true where the member that was asked gave no status in time.
	TimedOut bool `json:",omitempty"`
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
