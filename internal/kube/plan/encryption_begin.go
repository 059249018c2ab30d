package plan

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"clustercerts/internal/encryption"
	"clustercerts/internal/finding"
	jobs "clustercerts/internal/job"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

const keyringHint = "add that key in base64, as a line of its own, to " + KeyringFile +
	" in kube_cert_dir on a control plane; or delete those values with etcdctl. Then run rotate_encryption_key.yml"

// nextRekey is a round of rotate_encryption_key.yml. Before the first, the whole job is rehearsed.
func nextRekey(cluster Cluster, goal Goal) (Round, error) {
	if goal.Part == jobs.Open {
		return openRekey(cluster, goal)
	}
	round, err := rekeyRound(cluster, goal)
	if round.Again = round.Pending && !goal.DryRun; err != nil || len(goal.Previous) > 0 {
		return round, err
	}
	goal.Rehearsing = true
	for later := round; later.Pending; {
		cluster, goal = cluster.afterRekey(later), goal.After(later.Phase)
		if later, err = rekeyRound(cluster, goal); err != nil {
			return Round{}, err
		}
		if later.Pending {
			round.Summary, round.Later = append(round.Summary, "then "+later.Summary[0]), append(round.Later, later.steps(cluster.Nodes)...)
		}
	}
	return round, nil
}

// openRekey has rotate_all.yml refuse before its first write what this job would at the end. It passes over a cluster that is down,
// which new CAs may bring back. A control plane from a backup gets the file in use now, since it is about to be restarted.
func openRekey(cluster Cluster, goal Goal) (Round, error) {
	goal.Part = jobs.Replace
	_, err := nextRekey(cluster, goal)
	if refusal, refused := errors.AsType[*finding.Refusal](err); refused && refusal.Code != finding.OutOfService {
		return Round{}, err
	}
	round, err := newRekey(cluster, goal).catchUp()
	round.Turns, round.Hosts, round.Pending = nil, nil, len(round.Work) > 0
	return round, err
}

func newRekey(cluster Cluster, goal Goal) rekey {
	k := rekey{goal: goal, now: cluster.Now(), servers: rules.Filter(cluster.Nodes, Node.hasAPIServer)}
	for _, node := range rules.Filter(k.servers, Node.encrypts) {
		if own := node.Observed.Encryption.Job; own != nil && slices.Compare(own.progress(), k.record.progress()) > 0 {
			k.record = *own
		}
	}
	return k
}

// catchUp gives the file that the last job left to the control planes that have missed it, and cannot work with their own.
func (k rekey) catchUp() (Round, error) {
	round := k.newRound("finish", "a control plane from before the last rotation gets the file in use")
	if k.record.Ended.IsZero() {
		return round, nil
	}
	want := k.record.shape(k.record.Rung)
	isCurrent := func(n Node) bool { return n.encrypts() && n.Observed.Encryption.Shape.Equal(want) }
	if !slices.ContainsFunc(k.servers, func(n Node) bool { return isCurrent(n) && n.Observed.Encryption.Unreadable() == nil }) {
		return round, nil
	}
	for _, node := range rules.Filter(k.servers, Node.encrypts) {
		e := node.Observed.Encryption
		missed := e.Job != nil && e.Job.Number < k.record.Number || !isCurrent(node) && (e.Job == nil || e.Unreadable() != nil)
		if missed || isCurrent(node) && e.Unloaded && node.Observed.Components[APIServer].Fault != "" {
			if err := k.bring(&round, node, want); err != nil {
				return round, err
			}
		}
	}
	return round, nil
}

func rekeyRound(cluster Cluster, goal Goal) (Round, error) {
	k := newRekey(cluster, goal)
	if goal.IsWhole() && !slices.ContainsFunc(k.servers, Node.encrypts) {
		return Round{}, nil
	}
	// The rest of rotate_all.yml must not wait for a key that is not its to replace.
	if goal.IsWhole() && slices.ContainsFunc(k.servers, Node.usesKMS) {
		return conclude("The encryption key is NOT replaced: it is a KMS provider's, and has to be replaced there.")
	}
	if err := cmp.Or(goal.CheckEnds(), k.checkServers(cluster), k.checkMoves()); err != nil {
		return Round{}, err
	}
	if err := k.findReader(); err != nil {
		return Round{}, err
	}
	if k.record.Number > 0 && k.record.Ended.IsZero() {
		return k.resume()
	}
	if round, _ := k.spreadEnd(); round.Pending {
		return round, nil
	}
	if why := k.whyDone(); why != "" {
		return firstPending(k.catchUp, func() (Round, error) { return k.outcome(why) })
	}
	return k.begin()
}

// whyDone is "" where a job is to begin. One that rotate_all.yml has only finished does not count for it.
func (k rekey) whyDone() string {
	switch {
	case k.goal.IsWhole() && k.goal.Record != nil && (!k.record.Whole.Equal(k.goal.Record.Began) || k.record.Back):
		return ""
	case k.goal.Last() != "" && k.record.Back:
		return "The rotation of the encryption key has been rolled back"
	case k.goal.Last() != "", k.goal.Record != nil:
		return "The encryption key is replaced"
	case k.goal.IsWhole(), k.goal.Until == "rollback", k.goal.Until == "finish":
		return "No rotation of the encryption key is under way"
	default:
		return ""
	}
}

func (k rekey) resume() (Round, error) {
	switch back := k.goal.Until == "rollback"; {
	case back && k.record.Rung >= rungRetire:
		return Round{}, finding.Refuse(finding.RollbackTooLate, "finish this rotation with rotate_encryption_key.yml",
			"the phase retire has begun, so there is no way back")
	case !back && k.record.Back:
		return Round{}, finding.Refuse(finding.RotationOpen, "run rotate_encryption_key.yml with kube_certs_rotate_until=rollback",
			"a rollback of the encryption key is under way, and cannot be turned round")
	case back:
		k.record.Back = true
	}
	return k.next()
}

// begin has one control plane make the key. The others get it in the next round.
func (k rekey) begin() (Round, error) {
	vars, from := k.reader.Variables, k.startingShape()
	if err := encryption.CheckResources(vars.EncryptionResources); err != nil {
		return Round{}, finding.Refuse(finding.BadInventory, "correct the variable", "kube_encryption_resources: %v", err)
	}
	for _, node := range k.servers {
		if e, fault := node.Observed.Encryption, node.Observed.Components[APIServer].Fault; fault != "" && e.Shape.Equal(from) && !e.Unloaded {
			return Round{}, finding.Refuse(finding.OutOfService, obstacles[finding.OutOfService].hint,
				"refusing to begin: the API server on %s does not work: %s", node.Name(), fault)
		}
	}
	inUse := append(rules.Filter(from.Keys(), func(key encryption.Key) bool { return key != encryption.Plain }),
		encryption.Key{Provider: encryption.Secretbox})[0]
	k.record = EncryptionJob{
		Number: k.record.Number + 1, Began: k.now.Truncate(time.Second), From: from, Resources: vars.EncryptionResources,
		To: encryption.Key{Provider: cmp.Or(vars.EncryptionProvider, inUse.Provider), Name: encryption.KubesprayName},
	}
	if !slices.Contains([]string{encryption.Secretbox, "aescbc", "aesgcm"}, k.record.To.Provider) {
		return Round{}, finding.Refuse(finding.BadInventory, "set it to secretbox, aescbc or aesgcm",
			"kube_encryption_algorithm is %q, for which no key can be made", k.record.To.Provider)
	}
	if k.goal.Record != nil {
		k.record.Whole = k.goal.Record.Began
	}
	round := k.newRound("stage", k.reader.Name()+" makes the new key, and keeps the old ones beside it")
	return round, k.give(&round, k.reader, nil)
}

// startingShape is a file that every working API server can stand beside. Where the files do not show what those have loaded,
// etcd does: they all have each key that something is stored under.
func (k rekey) startingShape() encryption.Shape {
	own := k.reader.Observed.Encryption.Shape
	isUnsure := func(n Node) bool { return n.Observed.Encryption.Unloaded || !n.Observed.Encryption.Shape.Equal(own) }
	shape := own.With(k.stored)
	if !slices.ContainsFunc(k.servers, isUnsure) {
		return shape
	}
	for i, group := range shape {
		counts, writer := map[encryption.Key]int{}, encryption.Plain
		for _, h := range k.stored {
			if group.Covers(h.Resource) && h.Key != encryption.Plain {
				if counts[h.Key] += h.Count; counts[h.Key] > counts[writer] {
					writer = h.Key
				}
			}
		}
		shape[i].Keys = encryption.Joined([]encryption.Key{writer}, group.Keys...)
	}
	return shape
}

func (k rekey) checkServers(cluster Cluster) error {
	var absent []string
	for _, node := range rules.Filter(cluster.Nodes, Node.isControlPlane) {
		if node.Observed == nil || node.OutsideLimit || slices.Contains(k.goal.Absent, node.Name()) {
			absent = append(absent, node.Name())
		}
	}
	if err := jobs.CheckAllAnswerFor("the encryption key", absent); err != nil {
		return err
	}
	if len(k.servers) == 0 {
		return finding.Refuse(finding.NoControlPlane, "run cluster.yml first, and check kube_config_dir", "no control plane has an API server")
	}
	for _, node := range k.servers {
		if !node.encrypts() {
			return finding.Refuse(finding.EncryptionOff, "set kube_encrypt_secret_data: true, and run Kubespray's upgrade-cluster.yml",
				"refusing to begin: the API server on %s is started without --encryption-provider-config", node.Name())
		}
		e := node.Observed.Encryption
		if node.usesKMS() {
			return refuseKMS(e.Path + " on " + node.Name() + " has a KMS provider")
		}
		if e.Stored != nil && len(e.Stored.Servers) > len(k.servers) {
			return finding.Refuse(finding.HostAbsent, "add the missing control plane to the inventory, or stop its API server",
				"refusing to change the encryption key: the inventory has %d API servers, and etcd knows of these: %s",
				len(k.servers), finding.Some(e.Stored.Servers))
		}
	}
	return nil
}

func (n Node) usesKMS() bool {
	isKMS := func(key encryption.Key) bool { return key.Provider == encryption.KMS }
	return n.encrypts() && slices.ContainsFunc(n.Observed.Encryption.Shape.Keys(), isKMS)
}

func refuseKMS(why string) error {
	return finding.Refuse(finding.EncryptionKMS, "replace the key in the KMS, as its plugin's manual says",
		"refusing to change the encryption key: %s, and that key is not on these hosts", why)
}

// checkMoves ends a run whose rounds get nowhere. Each of them may restart an API server.
func (k rekey) checkMoves() error {
	const tries = 4
	last := k.goal.Previous[max(0, len(k.goal.Previous)-tries):]
	if len(last) < tries || len(slices.Compact(slices.Clone(last))) > 1 {
		return nil
	}
	return finding.Refuse(finding.NotWorking,
		"see that every API server starts, that nothing rewrites its file, and that the clocks are right",
		"the phase %s is still not complete after %d rounds", last[0], tries)
}

func (k *rekey) findReader() (err error) {
	var readers []Node
	for _, node := range k.servers {
		e := node.Observed.Encryption
		switch lost := slices.IndexFunc(e.holdings(), func(h encryption.Holding) bool { return h.Key.ID == "" && h.Key != encryption.Plain }); {
		case e.Stored.Problem != "":
			err = cmp.Or(err, finding.Refuse(finding.OutOfService, "run renew.yml, or bring etcd back",
				"refusing to change the encryption key: %s cannot read etcd: %s", node.Name(), e.Stored.Problem))
		case lost >= 0 && e.holdings()[lost].Key.Provider == encryption.KMS:
			return refuseKMS("etcd holds " + describeHolding(e.holdings()[lost]))
		case lost >= 0:
			err = finding.Refuse(finding.EncryptionUnreadable, keyringHint,
				"refusing to change the encryption key: no control plane can open all that etcd holds, and %s finds %s",
				node.Name(), describeHolding(e.holdings()[lost]))
		default:
			readers = append(readers, node)
		}
	}
	if len(readers) == 0 {
		return err
	}
	k.reader = readers[max(0, slices.IndexFunc(readers, func(n Node) bool { return n.Observed.Encryption.Shape != nil }))]
	k.stored = k.reader.Observed.Encryption.holdings()
	return nil
}

// afterRekey is the cluster as a round would leave it. A proof is taken to succeed.
func (c Cluster) afterRekey(round Round) Cluster {
	var rewritten encryption.Shape
	c.Nodes = slices.Clone(c.Nodes)
	for i, node := range c.Nodes {
		if !node.encrypts() {
			continue
		}
		host, e := *node.Observed, *node.Observed.Encryption
		for _, change := range round.Work[node.Name()].Changes {
			if e.imagine(*change.Encryption); change.Does == RewriteValues {
				rewritten = e.Shape
			}
		}
		if len(round.Hosts[node.Name()].Restarts) > 0 {
			host.Components, e.Unloaded = map[string]state.KubeProcess{APIServer: {PID: 1}}, false
		}
		host.Encryption, c.Nodes[i].Observed = &e, &host
	}
	for _, node := range rules.Filter(c.Nodes, Node.encrypts) {
		// What any host has shown is true of etcd, and the others can open it once they have the keys.
		stored := StoredValues{Holdings: slices.Clone(round.stored)}
		for i := 0; rewritten != nil && i < len(stored.Holdings); i++ {
			stored.Holdings[i].Key = rewritten.KeysOf(stored.Holdings[i].Resource)[0]
		}
		node.Observed.Encryption.Stored = &stored
	}
	return c
}

func (e *Encryption) imagine(change EncryptionChange) {
	if change.Shape != nil {
		e.Shape = change.Shape
	}
	if change.Job != nil {
		record := *change.Job
		record.To.ID = cmp.Or(record.To.ID, pki.KeyID(fmt.Sprint("(new ", record.Number, ")")))
		e.Job, e.Secrets = &record, slices.Concat(e.Secrets, change.Needs, []pki.KeyID{record.To.ID})
	}
}
