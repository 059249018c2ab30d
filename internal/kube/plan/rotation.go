package plan

import (
	"cmp"
	"crypto/x509"
	"slices"
	"strings"
	"time"

	"clustercerts/internal/finding"
	jobs "clustercerts/internal/job"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
)

// rotation moves a cluster from its CAs and service account key to others. A rollback is the same move, backwards.
//
// ca.crt must hold one certificate, so the cluster's CA cannot be bundled with its successor as the other two are.
// The old one cross-signs the new one instead, and a new leaf that is followed by that certificate verifies under either.
type rotation struct {
	job
	standing standing
	back     bool
	moves    map[CA]move
	account  struct{ from, to pki.KeyID }
}

// next reads like the runbook. Each step returns while it has work, so a later one never starts early.
func (r rotation) next() (Round, error) {
	forward := []step{
		r.stage, r.stopAfter("stage"),
		r.trust, r.publishBoth, r.proveTrust, r.stopAfter("trust"), r.awaitEtcdClients,
	}
	move := []step{
		r.reissueOnControlPlanes, r.reissueEverywhere, r.proveReissue, r.proveIssuers("reissue"), r.refreshTokens,
		r.stopAfter("reissue"),
		r.awaitDependents, r.awaitTokenReaders,
	}
	end := []step{
		r.stopAfter("stage", "trust", "reissue"),
		r.closeDoors, r.noteRetirement, r.revoke, r.prune, r.publishNew, r.proveRetirement, r.proveIssuers("retire"),
		r.evictOldTrusters, r.settleCross, r.finish,
	}
	switch {
	case r.standing.record == nil, r.standing.retiring(), r.standing.abandoned():
		return firstPending(end...)
	case r.back:
		return firstPending(slices.Concat(move, end)...)
	case !pki.ValidAt(cmp.Or(r.moves[ClusterCA].from.Leaf(), r.standing.inUse(ClusterCA).Leaf()), r.now):
		// The cluster is down already, and can prove nothing.
		return firstPending(slices.Concat([]step{r.stage}, end)...)
	default:
		return firstPending(slices.Concat(forward, move, end)...)
	}
}

func (r rotation) stopAfter(phases ...string) step {
	return func() (Round, error) {
		switch {
		case !slices.Contains(phases, r.goal.Until):
			return Round{}, nil
		case r.standing.retiring():
			return conclude("The rotation is past the phase " + r.goal.Until + ". A run without kube_certs_rotate_until finishes it.")
		}
		round, err := conclude("The phase " + r.goal.Until + " is complete. A run without kube_certs_rotate_until goes on from here.")
		if r.goal.Until == "reissue" {
			round.Summary = append(round.Summary, r.dependents().report(&round, "Before the phase retire, these have to move:")...)
		}
		return round, err
	}
}

// stage takes two rounds: one control plane makes each successor, and then the others get it.
func (r rotation) stage() (Round, error) {
	return r.round(stance{
		phase: "stage", does: "store the new keys on the control planes, and hold Kubespray's renewal timer", extent: filesAlone,
		place: onControlPlanes(r.staged), beside: holdTimer,
	})
}

func onControlPlanes(place func(Node) []Placement) func(Node) []Placement {
	return func(node Node) []Placement {
		if !node.hasControlPlane() {
			return nil
		}
		return place(node)
	}
}

func (r rotation) staged(node Node) []Placement {
	var files []Placement
	if !r.standing.takesPart(node) {
		files = removals(stagedFiles()...)
	}
	files = append(files, Placement{File: RotationFile, Want: Material{Rotation: r.standing.record}})
	for _, ca := range r.rotated() {
		files = append(files, r.successor(node, ca)...)
	}
	switch {
	case r.account.to != "":
		files = append(files, Placement{File: NextAccountFile, Want: Material{Key: r.account.to}})
	case r.account.from != "" && node.Name() == r.controlPlanes[0].Name():
		files = append(files, Placement{File: NextAccountFile, Make: &Recipe{Makes: NewKey, Key: node.Variables.KeySpec()}})
	}
	return append(files, r.crossSigned(node)...)
}

// successor says where the next CA comes from: one control plane makes its key and then its certificate.
func (r rotation) successor(node Node, ca CA) []Placement {
	next, files := r.moves[ca].to, NextOf(ca)
	switch keyless := r.Signer.Keyless[ca]; {
	case keyless != nil:
		return []Placement{{File: CertFile(files), Want: Material{Certs: pki.Certs{keyless}}}}
	case len(next) > 0:
		return []Placement{{File: CertFile(files), Want: Material{Certs: next}}, {File: KeyFile(files), Want: Material{Key: next.Key()}}}
	}
	maker, hasKey := r.maker(ca)
	if maker.Name() != node.Name() {
		return nil
	}
	cert := Placement{File: CertFile(files), Make: &Recipe{Makes: NextCA, CA: ca, Validity: time.Duration(node.Variables.CAValidity)}}
	if r.Signer.Intermediates {
		cert = r.Signer.intermediate(node, cert.File, *cert.Make, nil, r.now)
		if hasKey {
			cert.issue.Keep = node.Observed.material(KeyFile(files)).Key
		}
	}
	if hasKey || r.Signer.Intermediates {
		return []Placement{cert}
	}
	return []Placement{{File: KeyFile(files), Make: &Recipe{Makes: NewKey, Key: node.Variables.KeySpec()}}, cert}
}

// maker is the control plane that has begun the CA's successor, or else one that has the old key.
func (r rotation) maker(ca CA) (node Node, hasKey bool) {
	for _, node := range rules.Filter(r.controlPlanes, r.standing.takesPart) {
		if node.Observed.material(KeyFile(NextOf(ca))).Key != "" {
			return node, true
		}
	}
	if holder := r.holderOf(r.moves[ca].from.Key()); holder.Observed != nil {
		return holder, false
	}
	return r.controlPlanes[0], false
}

// crossSigned keeps what an earlier rotation left behind the new certificate, since some pods may still need that.
func (r rotation) crossSigned(node Node) []Placement {
	m, rotates := r.moves[ClusterCA]
	maker, _ := r.maker(ClusterCA)
	switch {
	case !rotates:
		return nil
	case r.crossed():
		return []Placement{{File: CrossFile, Want: Material{Certs: r.standing.cross}}}
	case r.whyNoCross() != "", r.holderOf(m.from.Key()).Name() != node.Name(), len(m.to) == 0 && maker.Name() != node.Name():
		return nil
	default:
		return []Placement{{File: CrossFile, Make: &Recipe{Makes: CrossSigned, CA: ClusterCA, Rest: r.standing.cross}}}
	}
}

func (r rotation) crossed() bool {
	return pki.SameCA(r.standing.cross.Leaf(), r.standing.next[ClusterCA].Leaf())
}

// whyNoCross says why the cluster's CA cannot vouch for its successor, or is "".
func (r rotation) whyNoCross() string {
	switch old := r.standing.record.CAs[ClusterCA]; {
	case len(old) == 0:
		return ""
	case !pki.ValidAt(old.Leaf(), r.now):
		return "it is valid only " + validity(old.Leaf())
	case r.crossed():
		return ""
	case r.holderOf(old.Key()).Observed == nil:
		return "no control plane has its key"
	case slices.ContainsFunc(old, func(ca *x509.Certificate) bool { return ca.MaxPathLenZero }):
		return "it may not sign another CA"
	default:
		return ""
	}
}

func (r rotation) rotated() []CA {
	return rules.Filter(CAs, func(ca CA) bool { return len(r.moves[ca].from)+len(r.moves[ca].to) > 0 })
}

func removals(files ...string) []Placement {
	var all []Placement
	for _, file := range files {
		all = append(all, Placement{File: file, Remove: true})
	}
	return all
}

// isMaterial picks the CAs and keys that a program must have started after. The API server reloads some, but only a restart is certain.
func isMaterial(n Named) bool {
	part := n.Flag().Part
	return !part.IsCredential() && part != Configures && n.Component != KubeadmEtcd && (n.readsOnce() || n.Component == APIServer)
}

// shifting are the authorities of a round in which every leaf comes from the CA at its move's end.
func (r rotation) shifting(adjust func(CA, *shift)) map[CA]Authority {
	authorities := map[CA]Authority{}
	for _, ca := range r.rotated() {
		authority := r.standing.authority(ca, r.moves[ca])
		authority.shift.moves = true
		adjust(ca, &authority.shift)
		authorities[ca] = authority
	}
	return authorities
}

func (r rotation) trust() (Round, error) {
	authorities := r.standing.authorities()
	if authority, rotates := authorities[ClusterCA]; rotates && len(r.moves[ClusterCA].to) > 0 {
		// The cross-signed CA lets a program take its new CA along with its new login, in one restart.
		authority.shift.embed, authority.shift.sparesPrograms = r.withBoth(ClusterCA, r.controlPlanes[0]), r.crossed()
		authorities[ClusterCA] = authority
	}
	return r.round(stance{
		phase: "trust", does: "have every bundle, API server and administrator trust the new beside the old",
		place: r.trusted, authorities: authorities, judge: loading(isMaterial, r.etcdOutdated(r.trusted, false)),
		beside: func(node Node) []Change { return r.copies(node, r.withBoth) },
	})
}

// withBoth is the host's CA file with the successor at its end.
func (r rotation) withBoth(ca CA, node Node) pki.Certs {
	held := node.Observed.Authorities[ca].Cert.Certs
	if next := r.moves[ca].to.Leaf(); held.HasCA(r.moves[ca].from.Leaf()) && !held.HasCA(next) {
		return append(slices.Clone(held), next)
	}
	return held
}

func (r rotation) trusted(node Node) []Placement {
	var files []Placement
	for _, ca := range rules.Filter(r.rotated(), func(ca CA) bool { return ca != ClusterCA }) {
		files = append(files, Placement{File: CertFile(ca), Want: Material{Certs: r.withBoth(ca, node)}})
	}
	if held := node.Observed.material(AccountPublicFile).Public; r.account.to != "" && node.hasControlPlane() &&
		!slices.Contains(held, r.account.to) {
		files = append(files, Placement{File: AccountPublicFile, Want: Material{Public: append(slices.Clone(held), r.account.to)}})
	}
	return files
}

func (r rotation) publishBoth() (Round, error) {
	wanted := map[Publication]pki.Certs{}
	if len(r.moves[ClusterCA].to) > 0 {
		wanted[ClusterInfo] = r.withBoth(ClusterCA, r.controlPlanes[0])
	}
	return r.publish("trust", wanted)
}

// reissueOnControlPlanes comes first, so that the workers' kubelets get their pods' tokens from the new key when they restart.
func (r rotation) reissueOnControlPlanes() (Round, error) {
	return r.reissue("give the control planes new keys", controlPlanesAlone)
}

func (r rotation) reissueEverywhere() (Round, error) {
	return r.reissue("give the workers new keys", everyHost)
}

func (r rotation) reissue(does string, extent extent) (Round, error) {
	loads := func(n Named) bool {
		return isMaterial(n) || n.Flag().Part == LogsIn && slices.Contains(r.rotated(), n.Issuer)
	}
	authorities := r.shifting(func(ca CA, shift *shift) {
		if shift.servers.holds, shift.logins.holds = exactly, exactly; ca == ClusterCA && !r.back {
			shift.embed = r.withBoth(ca, r.controlPlanes[0])
		}
	})
	if !r.back && r.whyNoCross() != "" {
		delete(authorities, ClusterCA)
	}
	return r.round(stance{
		phase: "reissue", does: does, extent: extent, place: onControlPlanes(r.signing), authorities: authorities, judge: loading(loads, nil),
	})
}

func (r rotation) signing(node Node) []Placement {
	if r.account.to == "" || node.Observed.material(AccountKeyFile).Key == r.account.to {
		return nil
	}
	files := []Placement{{File: AccountKeyFile, Want: Material{Key: r.account.to}}}
	if old := r.standing.record; old != nil && old.AccountKey == r.account.from && !r.standing.retiring() {
		files = slices.Insert(files, 0, Placement{File: RetiringAccountFile, Want: Material{Key: r.account.from}})
	}
	return files
}

// noteRetirement is the point of no return, so it has a round of its own.
func (r rotation) noteRetirement() (Round, error) {
	ledger := r.standing.ledger.RetiringKey(r.account.from, r.now)
	for _, m := range r.moves {
		ledger = ledger.Noting(m.from.Leaf(), true, r.now)
	}
	ledger = ledger.Retiring(r.moves[ClusterCA].from.Leaf(), r.now)
	round, err := r.round(stance{
		phase: "retire", does: "note in " + LedgerFile + " what is given up, which cannot be undone", extent: filesAlone,
		place: onControlPlanes(func(Node) []Placement { return []Placement{{File: LedgerFile, Want: Material{Ledger: ledger}}} }),
	})
	if round.Pending && r.standing.record != nil && !r.standing.retiring() && !r.standing.abandoned() {
		if broken := r.dependents(); len(broken) > 0 {
			lines := broken.report(&round, "kube_certs_rotate_now is set, so these are about to be shut out:")
			round.Summary, round.Warnings = append(round.Summary, lines...), append(round.Warnings, strings.Join(lines, "\n"))
		}
	}
	return round, err
}

// revoke also reissues whatever has come from the old CA since the last look, as a kubelet's own renewal may have.
func (r rotation) revoke() (Round, error) {
	extent := everyHost
	if !r.back && len(r.rotated()) > 0 && (r.standing.record == nil || len(r.moves[ClusterCA].to) > 0 && !r.crossed()) {
		extent = allAtOnce
	}
	// The controller manager restarts in prune, for its kubeconfig, and takes the CA for the pods then.
	loads := func(n Named) bool { return isMaterial(n) && n.Option != rootCAFlag }
	return r.round(stance{
		phase: "retire", does: "have the servers turn away what is given up", extent: extent,
		place: r.revoked, authorities: r.shifting(func(CA, *shift) {}), judge: loading(loads, r.etcdOutdated(r.revoked, true)),
	})
}

// withNew is the host's CA file without the CA that is left, or its issuers. Any that the operator added stay.
func (r rotation) withNew(ca CA, node Node) pki.Certs {
	m, held := r.moves[ca], node.Observed.Authorities[ca].Cert.Certs
	if !held.HasCA(m.to.Leaf()) && !held.HasCA(m.from.Leaf()) && !slices.ContainsFunc(held, r.standing.ledger.Retires) {
		return held // It has no such file, or belongs to another cluster.
	}
	return append(pki.Certs{m.to.Leaf()}, rules.Filter(held, func(cert *x509.Certificate) bool {
		return !pki.SameCA(cert, m.to.Leaf()) && r.standing.ledger.Keeps(cert) && (m.to.HasCA(cert) || !m.from.HasCA(cert))
	})...)
}

func (r rotation) revoked(node Node) []Placement {
	var files []Placement
	for _, ca := range r.rotated() {
		key := r.moves[ca].to.Key()
		switch {
		case r.Signer.signsLeavesOf(ca, r.moves[ca].to.Leaf()):
			files = append(files, removals(KeyFile(ca))...)
		case node.hasControlPlane() && node.Observed.Authorities[ca].Cert.Exists && r.holderOf(key).Observed != nil:
			files = append(files, Placement{File: KeyFile(ca), Want: Material{Key: key}})
		}
		files = append(files, Placement{File: CertFile(ca), Want: Material{Certs: r.withNew(ca, node)}})
	}
	if r.account.to == "" || !node.hasControlPlane() {
		return files
	}
	// Any key in sa.pub can make a token for any account, so only a rollback leaves others there.
	others := rules.Filter(node.Observed.material(AccountPublicFile).Public, func(key pki.KeyID) bool {
		return r.back && key != r.account.to && !r.standing.ledger.RetiresKey(key)
	})
	public := Placement{File: AccountPublicFile, Want: Material{Public: append([]pki.KeyID{r.account.to}, others...)}}
	return slices.Concat(files, r.signing(node), []Placement{public})
}

func (r rotation) prune() (Round, error) {
	authorities := r.shifting(func(ca CA, shift *shift) {
		if shift.logins = (chain{holds: exactly}); ca == ClusterCA {
			shift.embed = r.withNew(ca, r.controlPlanes[0])
		}
	})
	return r.round(stance{
		phase: "retire", does: "take what is given up out of every kubeconfig and login", authorities: authorities,
		judge: loading(isMaterial, nil), beside: func(node Node) []Change { return r.copies(node, r.withNew) },
	})
}

// publishNew waits until no API server has the old CA, since each adds its own to the ConfigMap.
func (r rotation) publishNew() (Round, error) {
	wanted := map[Publication]pki.Certs{}
	for entry, ca := range publishedCAs {
		if slices.Contains(r.rotated(), ca) {
			wanted[entry] = r.withNew(ca, r.controlPlanes[0])
		}
	}
	return r.publish("retire", wanted)
}

// keepsCross reports that a pod or plugin may trust only an earlier CA, and would lose the API server without CrossFile.
func (r rotation) keepsCross() bool {
	forced := r.goal.Until == "finish" && r.goal.Regardless
	return len(r.lingering()) > 0 && !forced && (r.back || len(r.oldTrusters()) > 0)
}

// lingering is the part of CrossFile that leads from the CA in use to earlier ones.
func (r rotation) lingering() pki.Certs {
	return r.standing.crossFrom(r.standing.inUse(ClusterCA).Leaf())
}

// settleCross has the API servers show the cross-signed CA for as long as it is kept, and no longer.
func (r rotation) settleCross() (Round, error) {
	if len(r.standing.cross) == 0 {
		return Round{}, nil
	}
	authority, does := r.standing.authority(ClusterCA, move{to: r.standing.inUse(ClusterCA)}), "serve the cross-signed CA again"
	if authority.shift.servers.holds, authority.shift.logins = inAPIServers, (chain{}); !r.keepsCross() {
		authority.shift.servers, does = chain{holds: exactlyButInKubelets}, "stop serving the cross-signed CA"
	}
	return r.round(stance{phase: "finish", does: does, authorities: map[CA]Authority{ClusterCA: authority}})
}

func (r rotation) finish() (Round, error) {
	cross, timer := Placement{File: CrossFile, Remove: true}, releaseTimer
	if r.keepsCross() {
		cross, timer = Placement{File: CrossFile, Want: Material{Certs: r.lingering()}}, holdTimer
	}
	round, err := r.round(stance{
		phase: "finish", does: "remove the rotation's files, and backups of keys that are in use", extent: filesAlone,
		beside: func(node Node) []Change { return slices.Concat(liveBackups(node), r.spentBackups(node), timer(node)) },
	})
	if err != nil || round.Pending {
		return round, err
	}
	var kept []Placement
	if record := r.standing.record; record != nil && record.By == jobs.Whole && !r.back {
		kept = []Placement{{File: WholeFile, Want: Material{Rotation: record}}}
	}
	return r.round(stance{
		phase: "finish", does: "close the rotation", extent: filesAlone,
		place: onControlPlanes(func(Node) []Placement {
			return slices.Concat(kept, removals(stagedFiles()...), []Placement{cross}, removals(RotationFile))
		}),
	})
}

// outcome is what a run says when it has nothing left to do.
func (r rotation) outcome(why string) Round {
	current := r.standing.inUse(ClusterCA).Leaf()
	round, _ := conclude(why + ". The cluster's CA is " + pki.Fingerprint(current) + ", and ends on " + pki.Date(current.NotAfter))
	round.Warnings = r.stillAdmitted()
	if len(r.standing.cross) > 0 && !r.back {
		lines := r.oldTrusters().report(&round, "Old credentials are refused, but these started before that and may trust only the old CA. "+
			"They work while the API servers show the cross-signed CA, and Kubespray's renewal timer is held for as long ("+
			string(finding.RotationOpen)+"):")
		lines = append(lines, "When they have moved, "+finishHint)
		round.Summary, round.Warnings = append(round.Summary, lines...), append(round.Warnings, strings.Join(lines, "\n"))
	}
	return round
}
