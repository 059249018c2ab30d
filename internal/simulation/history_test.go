package simulation

import (
	"crypto/x509"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/finding"
	"clustercerts/internal/job"
	"clustercerts/internal/pki"
)

var (
	histories = flag.Int("histories", 300, "how many histories to run")
	firstSeed = flag.Int("seed", 1, "the seed of the first")
)

// history is one cluster's life. A broken guarantee ends it with a panic, which names it.
type history struct {
	*fleet
	random *rand.Rand
	log    []string
	// retired are the CAs that a finished rotation has left.
	retired pki.Certs
	counts  map[string]int
}

func TestHistories(t *testing.T) {
	if testing.Short() {
		*histories = min(*histories, 100)
	}
	counts, failures := map[string]int{}, 0
	for seed := *firstSeed; seed < *firstSeed+*histories && failures < 5; seed++ {
		h := &history{random: rand.New(rand.NewPCG(uint64(seed), 0)), counts: counts}
		if broken := h.live(); broken != nil {
			failures++
			t.Errorf("-seed %d -histories 1: %v, after:\n%s", seed, broken, strings.Join(h.log[2:], "\n"))
		}
	}
	t.Log(counts)
	for _, event := range []string{"finished a rotation", "killed", "refused", "hint: recover", "hint: consent"} {
		if *histories >= 300 && counts[event] == 0 {
			t.Errorf("no history has the event %q", event)
		}
	}
}

func (h *history) note(format string, args ...any) {
	h.log = append(h.log, fmt.Sprintf(format, args...))
}

func pick[T any](h *history, choices ...T) T { return choices[h.random.IntN(len(choices))] }

func (h *history) live() (broken any) {
	defer func() { broken = recover() }()
	h.fleet = newFleet(pick(h, 3, 3, 3, 3, 5, 2, 1))
	if err := h.play(command{goal: "converge"}); err != nil {
		panic(fmt.Sprint("the first install failed: ", err))
	}
	for _, host := range h.hosts[:len(h.hosts)-1] {
		h.start(host)
	}
	for range 2 + h.random.IntN(5) {
		for h.random.IntN(2) == 0 {
			h.fault()
		}
		_ = h.play(h.anyJob())
	}
	h.followTheHints()
	return nil
}

func (h *history) anyJob() command {
	j := pick(h,
		command{goal: "converge"}, command{goal: "converge", force: true}, command{goal: "renew"}, command{goal: "recover"},
		command{goal: "rotate", until: "retire"}, command{goal: "rotate", until: "retire"}, command{goal: "rotate", until: "retire"},
		command{goal: "rotate", until: "trust"}, command{goal: "rotate", until: "reissue"}, command{goal: "rotate", until: "rollback"})
	j.consent = h.random.IntN(8) == 0 || len(h.members()) < 3 && h.random.IntN(2) == 0
	if h.random.IntN(3) == 0 {
		j.killAfter = 1 + h.random.IntN(pick(h, 5, 60))
	}
	if h.random.IntN(8) == 0 {
		j.skip = []string{pick(h, h.hosts...).name}
	}
	return j
}

func (h *history) fault() {
	host := pick(h, h.hosts...)
	what := pick(h, "wipe", "restore", "restore", "restore", "away", "back", "back", "clock", "lose keys", "stop", "reboot", "age")
	switch what {
	case "wipe":
		host.disk = newDisk()
	case "restore":
		host.disk = pick(h, host.backups...).copy()
	case "away":
		host.away = true
	case "back":
		h.mendByHand()
	case "clock":
		host.ahead = pick(h, 10*time.Minute, -10*time.Minute, 3*time.Hour, -3*time.Hour)
	case "lose keys":
		name := pick(h, etcdplan.CAKeyFile, etcdplan.NextCAKeyFile)
		for _, member := range h.members() {
			delete(member.disk.keys, name)
		}
	case "stop":
		host.process.running = false
	case "age":
		h.now = h.now.Add(pick[time.Duration](h, 100, 300, 2600, 4000) * 24 * time.Hour)
	}
	if (what == "reboot" || (what == "wipe" || what == "restore") && h.random.IntN(2) == 0) && host.group != "kube_node" {
		h.start(host)
		what += " and start"
	}
	h.note("FAULT %s: %s", host.name, what)
	h.forgetWhatNobodyRemembers()
}

// forgetWhatNobodyRemembers marks the limit of the ledger: a retirement that every member has lost did not happen.
func (h *history) forgetWhatNobodyRemembers() {
	h.retired = slices.DeleteFunc(h.retired, func(ca *x509.Certificate) bool {
		return !slices.ContainsFunc(h.members(), func(m *host) bool { return !m.away && m.disk.ledger.Retires(ca) })
	})
}

// mendByHand does what hints ask of a person: it brings hosts back, and sets their clocks and touches ca.pem.
func (h *history) mendByHand() {
	for _, host := range h.hosts {
		if host.ahead != 0 {
			host.disk.written[etcdplan.CAFile] = h.now
		}
		host.away, host.ahead = false, 0
	}
}

// play runs a job, and holds it to the guarantees.
func (h *history) play(j command) error {
	h.note("RUN %+v", j)
	h.now = h.now.Add(time.Minute)
	// A client that only a retired CA lets in is meant to be shut out.
	served := slices.DeleteFunc(slices.Clone(h.hosts[len(h.hosts)-2:]), func(client *host) bool {
		return !h.serves(client) || h.restsOnRetired(client)
	})
	before := h.signers()
	blind := slices.ContainsFunc(h.members(), func(m *host) bool { return m.process.running && m.leaf() == nil })
	r := &run{fleet: h.fleet, command: j, blind: blind}
	r.afterStep = func(what string) {
		h.log[len(h.log)-1] += " | " + what
		for _, client := range served {
			if !j.consent && !h.serves(client) {
				panic(fmt.Sprintf("an outage without consent: %s cannot write", client.name))
			}
		}
	}
	err := r.play()
	h.note("  => %v", err)
	h.judge(r, err)
	if err == nil && r.finished && j.until != "rollback" && len(before) == 1 && !h.signers().HasCA(before[0]) {
		h.counts["finished a rotation"]++
		h.retired = append(h.retired, before...)
		h.requireRetiredTrustedNowhere()
	}
	return err
}

func (h *history) judge(r *run, err error) {
	refusal, isRefusal := errors.AsType[*finding.Refusal](err)
	switch {
	case errors.Is(err, errKilled):
		h.counts["killed"]++
	case err != nil && !isRefusal:
		panic(err)
	case isRefusal && refusal.Code == finding.RestartFailed && !r.consent:
		panic("a member was restarted, and did not come back")
	case isRefusal && (r.blind || r.consent):
	// An ordinary run repairs files even where it may not mend a drift that was there before it.
	case isRefusal && r.steps > 0 && (r.goal != "converge" || r.ownDrift):
		panic("a refusal came after the first write")
	case isRefusal:
		h.counts["refused"]++
	}
}

func (h *history) restsOnRetired(client *host) bool {
	return slices.ContainsFunc(client.disk.certs[etcdplan.CAFile], func(ca *x509.Certificate) bool {
		retired := slices.ContainsFunc(h.members(), func(m *host) bool { return m.disk.ledger.Retires(ca) })
		return retired && (pki.SignedBy(client.leaf(), ca) || len(client.trusted()) == 1)
	})
}

// signers are the CAs that the members' leaves are from.
func (h *history) signers() pki.Certs {
	var signers pki.Certs
	for _, member := range h.members() {
		leaf := member.disk.certs[etcdplan.MemberCert.CertName(member.name)]
		if ca := leaf.Issuer(member.disk.certs[etcdplan.CAFile]); ca != nil && !signers.HasCA(ca) {
			signers = append(signers, ca)
		}
	}
	return signers
}

func (h *history) requireRetiredTrustedNowhere() {
	for _, host := range h.hosts {
		loaded := host.process.cas
		if !host.process.running {
			loaded = nil
		}
		if slices.ContainsFunc(slices.Concat(host.disk.certs[etcdplan.CAFile], loaded), h.retired.HasCA) {
			panic(host.name + " trusts a CA that a rotation has retired")
		}
	}
}

// followTheHints starts with an ordinary run, and does only what each refusal or warning says, until all is well.
func (h *history) followTheHints() {
	const patience = 8
	h.mendByHand()
	next := command{goal: "converge"}
	for range patience {
		refusal, isRefusal := errors.AsType[*finding.Refusal](h.play(next))
		if isRefusal {
			next = h.afterRefusal(next, refusal)
			continue
		}
		var done bool
		if next, done = h.afterSuccess(); done {
			h.requireHealthy()
			return
		}
	}
	panic(fmt.Sprint("the hints did not lead to a healthy cluster in ", patience, " runs"))
}

func (h *history) afterRefusal(last command, refusal *finding.Refusal) command {
	switch {
	case refusal.Then != "":
		h.counts["hint: "+refusal.Then]++
		return map[string]command{
			"rotate": {goal: "rotate", until: "retire"}, "rollback": {goal: "rotate", until: "rollback"}, "recover": {goal: "recover"},
		}[refusal.Then]
	case refusal.Code == finding.OtherCluster:
		h.counts["hint: move the directory away"]++
		for _, client := range h.hosts[len(h.hosts)-2:] {
			if strings.Contains(" "+strings.ReplaceAll(refusal.Message, ",", ""), " "+client.name+" ") {
				client.disk = newDisk()
			}
		}
		return last
	case refusal.Code == finding.ClockSkew && strings.Contains(refusal.Hint, "touch"):
		h.host("cp").disk.written[etcdplan.CAFile] = h.now
		return last
	case strings.HasPrefix(refusal.Hint, "restart that API server"):
		h.start(h.host("cp"))
		return last
	case strings.Contains(refusal.Hint, "etcd_certs_allow_outage") && !last.consent:
		h.counts["hint: consent"]++
		last.consent = true
		return last
	default:
		panic(fmt.Sprint("this hint leads nowhere: ", refusal))
	}
}

// afterSuccess reads the warnings of an ordinary run, and what the audit says of processes.
func (h *history) afterSuccess() (next command, done bool) {
	cluster := h.survey(command{})
	plan, err := etcdplan.Next(cluster, etcdplan.Goal{Goal: job.Goal{Name: "converge"}, Planner: "e1"})
	warns := func(code finding.Code) bool {
		return slices.ContainsFunc(plan.Warnings, func(f finding.Finding) bool { return f.Code == code })
	}
	switch server := h.host("cp"); {
	case err != nil || plan.Pending() || plan.NeedsCA != nil:
		return command{goal: "converge"}, false
	case warns(finding.NotRunning), !server.process.running:
		return command{goal: "recover"}, false
	case warns(finding.RotationOpen), warns(finding.CAKeyLost):
		return command{goal: "rotate", until: "retire"}, false
	case warns(finding.CAExpiring), slices.ContainsFunc(cluster.Hosts, etcdplan.Host.HasStaleAPIServer):
		return command{goal: "renew"}, false
	default:
		return command{}, true
	}
}

func (h *history) requireHealthy() {
	for _, client := range h.hosts {
		for _, member := range h.members() {
			if !h.connects(client, client.trusted(), member) {
				panic(fmt.Sprintf("every run is green, but %s cannot connect to %s", client.name, member.name))
			}
		}
	}
	h.requireRetiredTrustedNowhere()
}
