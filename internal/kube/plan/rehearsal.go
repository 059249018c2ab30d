package plan

import (
	"fmt"
	"slices"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

// rehearsal shows each new certificate, before it is signed, to everyone who will have to accept it.
type rehearsal struct {
	nodes  []Node
	access rules.Access
	// judges is filled on first use, so a converged run pays nothing.
	judges map[audience][]rules.Party
}

// audience is a Kind's Verifier and CA.
type audience struct {
	verifier string
	ca       CA
}

func newRehearsal(nodes []Node) *rehearsal {
	return &rehearsal{nodes: nodes, access: rules.NewAccess(), judges: map[audience][]rules.Party{}}
}

func (r *rehearsal) judgesOf(kind Kind, now time.Time) []rules.Party {
	if kind.Name == KubeletCert {
		return nil // Nothing in a Kubespray cluster verifies it.
	}
	who := audience{kind.Verifier, kind.CA}
	if _, known := r.judges[who]; !known {
		skew, parties := Skew(r.nodes), []rules.Party{}
		for _, node := range rules.Filter(r.nodes, func(n Node) bool { return n.Observed != nil }) {
			parties = append(parties, node.judges(who, now.Add(node.Skew-skew))...)
		}
		r.judges[who] = parties
	}
	return r.judges[who]
}

// judges are this host's programs that verify the audience's logins or, for a serving certificate, its kubeconfigs.
// A kubeconfig counts as it is now: the API server's certificate is live before any of them is rewritten and loaded.
func (n Node) judges(who audience, clock time.Time) []rules.Party {
	if who.verifier != "" {
		if _, runs := n.Observed.Components[who.verifier]; !runs {
			return nil
		}
		return []rules.Party{{Host: n.Name(), What: who.verifier, Clock: clock, Trusts: n.Observed.admits(who.verifier, who.ca)}}
	}
	var parties []rules.Party
	for _, kind := range n.Observed.Kinds() {
		if config := n.Observed.Credentials[kind.ID()].Config; config != nil && config.NamesCA {
			parties = append(parties, rules.Party{Host: n.Name(), What: config.Path, Clock: clock, Trusts: config.CA})
		}
	}
	return parties
}

// admits is what the program verifies the CA's logins with.
func (h Host) admits(component string, ca CA) pki.Certs {
	for _, n := range h.named(component, AdmitsClients) {
		if n.Flag().CA == ca {
			return h.material(n.Holds).Certs
		}
	}
	return h.Authorities[ca].Cert.Certs
}

// rehearse says why the pair must not be replaced by the issue: its CA does not allow it, or someone who accepts the old
// certificate would reject the new one.
func (c *hostCheck) rehearse(kind Kind, issue Issue, pair state.Pair) (cause finding.Code, why error) {
	if issue.CA == ThrowawayCA {
		return "", nil
	}
	for _, n := range c.host.Named {
		if theirs := c.host.Credentials[n.Holds]; n.KeyHolds == kind.ID() && issue.Keep == "" && theirs.HasKey() {
			return finding.TheirFile, fmt.Errorf("it would get a new key, and %s uses that file with someone else's %s; give that a copy", n, n.Path)
		}
	}
	authority := c.authorities[issue.CA]
	next := rules.Party{Host: c.want.NodeName, What: "the new certificate", Leaf: issue.Imagine(authority.Cert, pair.Cert.Path, c.now)}
	for _, usage := range issue.Identity.Usages {
		for _, ca := range slices.Concat(pki.Certs{authority.Cert}, issue.Chain) {
			if err := pki.Vouches(ca, next.Leaf[0], usage, c.now); err != nil {
				return finding.WouldNotServe, err
			}
		}
	}
	stage := c.want.rehearsal
	if c.want.breaks || !pair.HasKey() {
		return "", nil
	}
	old, usage := rules.Party{Leaf: pair.Cert.Certs}, kind.Usages[0]
	for _, judge := range stage.judgesOf(kind, c.now) {
		if err := stage.access.Accepts(judge, next, usage); err != nil && stage.access.Accepts(judge, old, usage) == nil {
			return finding.WouldLoseClient, err
		}
	}
	return "", nil
}
