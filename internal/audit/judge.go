package audit

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"clustercerts/internal/ansible"
	etcdapply "clustercerts/internal/etcd/apply"
	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/finding"
	"clustercerts/internal/inventory"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/pki"
	"clustercerts/internal/release"
)

// Cluster is everything that a report rests on.
type Cluster struct {
	Name, Inventory string

	Groups  inventory.Groups
	Surveys []Survey
	// Now is the controller's clock.
	Now time.Time
	// Playbooks is the command up to a playbook's file name, for the fixes.
	Playbooks string
	// Alone is set for one node with no inventory. It can know neither the names that are wanted nor the other members.
	Alone bool
	// EtcdClients are the declared clients, and ClientSurveys what was seen of those within --limit.
	EtcdClients   []inventory.EtcdClient
	ClientSurveys []ansible.Survey[inventory.Etcd, etcdplan.Report]
	// Kubeconfigs are those on the controller.
	Kubeconfigs []kubeplan.ControllerFile
}

// judge holds what the members and control planes say about the cluster.
type judge struct {
	Cluster
	now  time.Time
	etcd etcdplan.Audit
	kube kubeplan.Plan
}

// Judge makes the report.
func (c Cluster) Judge() Report {
	c.Playbooks = cmp.Or(c.Playbooks, "ansible-playbook -b -i INVENTORY playbooks/")
	j := newJudge(c)
	report := Report{
		Version: Version, Cluster: plain(c.Name), Inventory: plain(c.Inventory), Release: release.Name,
		Time: timestamp(j.now), Verdict: OK, Findings: []Finding{}, Hosts: []Host{},
	}
	var hosts []*hostAudit
	for _, survey := range j.Surveys {
		hosts = append(hosts, j.host(survey))
	}
	if len(c.Kubeconfigs) > 0 {
		hosts = append(hosts, j.controller())
	}
	for _, h := range hosts {
		report.Hosts, report.Findings = append(report.Hosts, h.Host), append(report.Findings, h.findings...)
		if h.Severity != Info {
			report.Verdict = worse(report.Verdict, h.Severity)
		}
	}
	slices.SortStableFunc(report.Findings, func(a, b Finding) int { return b.Severity.rank() - a.Severity.rank() })
	return report
}

func newJudge(c Cluster) *judge {
	etcd := etcdplan.Cluster{Groups: c.Groups, Controller: c.Now}
	var nodes []kubeplan.Node
	for _, survey := range c.Surveys {
		node := survey.kubeNode()
		if survey.Etcd.IsMember() || survey.Etcd.IsControlPlane() {
			etcd.Hosts = append(etcd.Hosts, survey.etcdHost())
		}
		if !survey.Kube.IsControlPlane() {
			node.Observed = nil
		}
		nodes = append(nodes, node)
	}
	etcd, err := etcdapply.AddClients(etcd, c.EtcdClients, c.ClientSurveys)
	c.Surveys = slices.Concat(c.Surveys, clientSurveys(etcd, err))
	j := &judge{Cluster: c, now: etcd.Now(), etcd: etcd.Audit()}
	j.kube = kubeplan.Judge(nodes, j.now)
	return j
}

func (s Survey) etcdHost() etcdplan.Host {
	host := etcdplan.Host{Name: s.Name, Vars: s.Etcd, InPlay: true, Client: s.client}
	if s.Observed != nil {
		host.Report, host.Skew = s.Observed.Etcd, s.Observed.Clock.Sub(s.Received)
	}
	return host
}

func (s Survey) kubeNode() kubeplan.Node {
	node := kubeplan.Node{Variables: s.Kube}
	if s.Observed != nil {
		node.Observed = s.Observed.Kube
	}
	return node
}

// hostAudit builds one host's part of the report.
type hostAudit struct {
	*judge
	Host
	survey   Survey
	findings []Finding
	// listed has each file that is in the report, by its path and by its key's.
	listed map[string]int
}

func (j *judge) newHost(survey Survey) *hostAudit {
	return &hostAudit{
		judge: j, survey: survey, listed: map[string]int{},
		Host: Host{Name: plain(survey.Name), Roles: survey.roles(), Inspected: true, Severity: OK, Processes: []Process{}, Files: []File{}},
	}
}

func (j *judge) host(survey Survey) (h *hostAudit) {
	// Policy trusts the shape of an observation. One that no survey would produce costs only its own host.
	defer func() {
		if cause := recover(); cause != nil {
			h = j.newHost(survey)
			h.notInspected(finding.NotInspected, fmt.Sprintf("its report makes no sense: %v", cause))
		}
	}()
	h = j.newHost(survey)
	observed := survey.Observed
	if observed == nil {
		h.notInspected(finding.HostAbsent, "it was not audited: "+survey.Problem)
		return h
	}
	for _, problem := range observed.Problems {
		h.notInspected(finding.NotInspected, problem)
	}
	h.listFiles()
	h.listHistory()
	if observed.Etcd != nil {
		h.checkEtcd()
	}
	if observed.Kube != nil {
		h.checkKube()
	}
	lacksEtcd, lacksKube := observed.Etcd == nil && survey.Etcd.Managed(), observed.Kube == nil && survey.Kube.InCluster()
	if len(observed.Problems) == 0 && (lacksEtcd || lacksKube) {
		h.notInspected(finding.NotInspected, "its report is incomplete")
	}
	h.checkCertificates()
	h.checkTimer()
	h.dropRedundantNotes()
	if off := j.etcd.ClockOff(survey.etcdHost()); off != 0 {
		skewed := finding.New(finding.ClockSkew, "", "its clock is %s off; new certificates are backdated by %s only", off, pki.Backdate)
		h.add(Warning, skewed, remedy{h.playbook("audit.yml"), "set the host's clock, then audit again"})
	}
	return h
}

// dropRedundantNotes leaves the policy out for a file that has a real fault.
func (h *hostAudit) dropRedundantNotes() {
	faulty := map[string]bool{}
	for _, f := range h.findings {
		faulty[f.Path] = faulty[f.Path] || f.Severity != Info
	}
	h.findings = slices.DeleteFunc(h.findings, func(f Finding) bool { return f.Code == finding.PolicyDiffers && faulty[f.Path] })
}

// notInspected passes the host's own words on, with any hint that is in them.
func (h *hostAudit) notInspected(code finding.Code, problem string) {
	hint := "mend that, or take the host out of the inventory; then audit again"
	if code == finding.BadInventory {
		hint = "correct the variable, then audit again"
	}
	h.Inspected = false
	h.add(Critical, finding.Finding{Code: code, Message: strings.Join(strings.Fields(problem), " ")}, remedy{h.playbook("audit.yml"), hint})
}

func (h *hostAudit) badInventory(err error) {
	if refusal, ok := errors.AsType[*finding.Refusal](err); ok {
		err = errors.New(refusal.Message)
	}
	h.notInspected(finding.BadInventory, err.Error())
}

func (h *hostAudit) add(severity Severity, f finding.Finding, r remedy) {
	const maxFindings = 200
	guess := h.Alone && slices.Contains(needInventory, f.Code)
	surplus := len(h.findings) >= maxFindings && severity.rank() <= h.Severity.rank()
	if guess || surplus {
		return
	}
	finding := Finding{
		Severity: severity, Code: f.Code, Host: h.Name, Path: plain(f.Path), Message: sentence(f.Message),
		Fix: plain(r.fix), Hint: sentence(r.hint),
	}
	if !slices.Contains(h.findings, finding) {
		h.findings, h.Severity = append(h.findings, finding), worse(h.Severity, severity)
	}
}

func (h *hostAudit) has(path string, codes ...finding.Code) bool {
	return slices.ContainsFunc(h.findings, func(f Finding) bool { return f.Path == path && slices.Contains(codes, f.Code) })
}

func (h *hostAudit) process(name string, running bool, drift, doubts []finding.Finding) {
	state := Current
	switch {
	case !running:
		state = Stopped
	case len(drift) > 0:
		state = Drifted
	case len(doubts) > 0:
		state = Unknown
	}
	if !slices.ContainsFunc(h.Processes, func(p Process) bool { return p.Name == plain(name) }) {
		h.Processes = append(h.Processes, Process{Name: plain(name), State: state})
	}
}

func timestamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// needInventory are the findings that a node cannot make on its own.
var needInventory = []finding.Code{
	finding.MissingNames, finding.CAUntrusted, finding.MemberUnknown, finding.PolicyDiffers, finding.UndeclaredPair,
}
