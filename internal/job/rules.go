package job

import (
	"crypto/x509"
	"slices"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/state"
)

// Half is etcd's or Kubernetes', as the names of its variables and playbooks spell it.
type Half string

// The halves.
const (
	Etcd Half = "etcd"
	Kube Half = "kube"
)

// Standing is what the hosts of one half say about rotations.
type Standing struct {
	Half Half
	// CA is the one that the open rotation leaves, or else the one in use. It is nil once a rotation's hosts have dropped it.
	CA *x509.Certificate
	// Open is set while a rotation is under way. It is Retiring past its point of no return, and Abandoned past a rollback's.
	Open, Retiring, Abandoned bool
	// OfWhole is set where rotate_all.yml began the open rotation, or else the one that retired the CA of Goal.From.
	OfWhole bool
	Ledger  state.Ledger
	// Former are CAs that have been replaced, whether or not the ledger has their fingerprints.
	Former pki.Certs
	// Next is the successor that the inventory names, if it names one.
	Next *x509.Certificate
}

// Verdict is what a run does about a rotation: it begins one, resumes the open one, or says in Done why it does neither.
type Verdict struct {
	Begins, Resumes bool
	Done            string
}

// Decide is the one place that says so. Nothing in it goes by a certificate's dates.
func (g Goal) Decide(s Standing) (Verdict, error) {
	if g.IsWhole() && (len(g.Targets) > 0 || !slices.Contains([]string{"", "retire", "finish"}, g.Until)) {
		return Verdict{}, finding.Refuse(finding.BadInventory, "to do a part or to go back, run rotate_etcd_ca.yml or rotate_kube_ca.yml",
			"rotate_all.yml does the whole job, so it takes no kube_certs_rotate, and stops after no phase")
	}
	if s.Open {
		return Verdict{Resumes: true}, g.checkResumes(s)
	}
	done, err := g.whyDone(s)
	return Verdict{Begins: done == "", Done: done}, err
}

// checkResumes refuses to take an open rotation for another than the operator asked for.
func (g Goal) checkResumes(s Standing) error {
	switch back := g.Until == "rollback"; {
	case g.IsWhole() && !s.OfWhole:
		return finding.Refuse(finding.RotationOpen,
			"finish it with rotate_"+string(s.Half)+"_ca.yml; then run rotate_all.yml, with the fingerprint of the CA that is in use by then",
			"refusing to begin: a rotation from before this job is under way, and whoever had access since it began may have its new keys")
	case back && s.Retiring:
		return &finding.Refusal{
			Code: finding.RollbackTooLate, Message: "the phase retire has begun, so there is no way back", Then: "rotate",
			Hint: "finish this rotation with rotate_" + string(s.Half) + "_ca.yml, then rotate again",
		}
	case !back && s.Abandoned:
		return finding.Refuse(finding.RotationOpen, "run rotate_"+string(s.Half)+"_ca.yml with "+s.variable("rotate_until")+"=rollback",
			"a rollback is under way, and cannot be turned round")
	case s.CA != nil && !g.From.Names(s.CA):
		return finding.Refuse(finding.CADiffers, "correct or unset "+s.variable("rotate_from"),
			"a rotation is under way from another CA, %s", pki.Fingerprint(s.CA))
	default:
		return nil
	}
}

func (g Goal) whyDone(s Standing) (string, error) {
	from, isGone := s.variable("rotate_from"), !g.From.Names(s.CA)
	switch {
	case isGone && !s.Ledger.RetiresThumbprint(g.From) && !slices.ContainsFunc(s.Former, g.From.Names):
		return "", finding.Refuse(finding.CADiffers, "take the fingerprint again; a renewal of the CA changes it",
			"%s names neither the CA in use, %s, nor one that a rotation has retired", from, pki.Fingerprint(s.CA))
	case g.Last() != "" && g.Until == "rollback":
		return "The rotation has been rolled back", nil
	case g.Last() != "":
		return "The rotation is over", nil
	case g.Until == "rollback", g.Until == "finish":
		return "No rotation is under way", nil
	case isGone && g.IsWhole() && !s.OfWhole:
		return "", finding.Refuse(finding.CADiffers, "to replace every key now, set it to "+pki.Fingerprint(s.CA),
			"%s names a CA that the last rotate_all.yml did not retire, so whoever had that one may have its successor too", from)
	case isGone:
		return "No rotation begins, since the CA of " + from + " is retired already", nil
	default:
		return g.checkSuccessor(s)
	}
}

// checkSuccessor lets a move to the operator's own CA be asked for twice, unless the run is there to get rid of that very CA.
func (g Goal) checkSuccessor(s Standing) (done string, err error) {
	next, stays := s.variable("ca_cert"), pki.SameCA(s.Next, s.CA)
	switch {
	case stays && (g.IsWhole() || g.From != ""), g.IsWhole() && s.Ledger.Retires(s.Next):
		return "", finding.Refuse(finding.BadInventory, "have a new CA made, with a new key, and set "+next+" and its key or signer to that",
			"refusing to begin: %s names %q, which is in use or was retired, so nobody would be shut out", next, s.Next.Subject)
	case stays:
		return "No rotation begins, since " + next + " is in use already", nil
	default:
		return "", nil
	}
}

func (s Standing) variable(name string) string { return string(s.Half) + "_certs_" + name }

// CheckAllAnswer refuses to change a CA behind the back of a host that may rest on it.
func CheckAllAnswer(absent []string) error { return CheckAllAnswerFor("a CA", absent) }

// CheckAllAnswerFor is that for any other key.
func CheckAllAnswerFor(what string, absent []string) error {
	if len(absent) == 0 {
		return nil
	}
	return finding.Refuse(finding.HostAbsent, "bring it back or take it out of the cluster and the inventory, and run without --limit",
		"refusing to change %s: %s failed, did not answer or is outside --limit", what, finding.Some(absent))
}

// CheckIsNew refuses to create a CA for a cluster that may have one. Each trace says which host shows that, and how.
func CheckIsNew(absent, traces []string, wayOut string) *finding.Refusal {
	switch {
	case len(absent) > 0:
		return &finding.Refusal{
			Code: finding.CANotFound, Hint: "bring " + finding.Some(absent) + " back: it may hold the CA",
			Message: "refusing to create a CA: none was found, but " + finding.Some(absent) + " did not answer",
		}
	case len(traces) > 0:
		return &finding.Refusal{Code: finding.CANotFound, Hint: wayOut, Message: "refusing to create a CA: none was found, but " + traces[0]}
	default:
		return nil
	}
}

// CheckMayRestart is for a round that restarts an API server, of which the cluster has so many. A job on a CA can wait, so it asks first.
func (g Goal) CheckMayRestart(apiServers int, allowsOutage bool) error {
	if apiServers > 1 || allowsOutage || !g.ChangesCA() && g.Name != Encrypt {
		return nil
	}
	return finding.Refuse(finding.OutageNeeded, "accept that with kube_certs_allow_outage=true",
		"refusing to begin: the job restarts the only API server, so the API is away each time")
}
