// Package round is what a planner hands to the roles' one loop: the steps that this round needs, and the work for each.
package round

import (
	"path"
	"slices"

	"clustercerts/internal/ansible"
	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/finding"
	"clustercerts/internal/inventory"
	"clustercerts/internal/job"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/signer"
)

// Args are the options that both planners have.
type Args struct {
	Previous []string                    `json:"previous"`
	From     string                      `json:"rotate_from" blank:"(empty)"`
	Part     job.Part                    `json:"part" validate:"omitempty,oneof=look open replace close"`
	Record   ansible.Packed[*job.Record] `json:"record"`
	signer.Choice
}

// Complete adds them to the goal.
func (a Args) Complete(goal job.Goal, half job.Half, checkMode bool) (job.Goal, error) {
	goal.Previous, goal.Part, goal.Record, goal.DryRun = a.Previous, a.Part, a.Record.Value, checkMode
	err := goal.SetFrom(half, a.From)
	return goal, err
}

// Round is the result of certs_plan, for etcd and Kubernetes alike.
type Round struct {
	// Of is etcd or kube, which begins the names of the operator's variables.
	Of      string `json:"of"`
	Pending bool   `json:"pending"`
	Phase   string `json:"phase"`
	// Rotating is for the hosts' history, to which the action plugin passes it.
	Rotating bool   `json:"rotating"`
	Title    string `json:"title"`
	// Steps are the files of roles/certs_round/tasks/steps to run, in order.
	Steps []string `json:"steps"`
	// Summary is the plan in sentences, which the operator sees if Shows is set.
	Summary []string `json:"summary,omitempty"`
	Shows   bool     `json:"-"`

	Work   map[string]*ansible.Packed[Work]  `json:"work"`
	Checks map[string]*ansible.Packed[Check] `json:"checks"`
	// Clients and Controller need not be hosts of the play.
	Clients    []Guest `json:"clients,omitempty"`
	Controller *Guest  `json:"controller,omitempty"`
	// First installs and tries its certificates before any other host.
	First string `json:"first"`
	// Batches are by the host that signs.
	Batches map[string]*ansible.Packed[signer.Batch] `json:"batches,omitempty"`
	Outside *ansible.Packed[signer.Batch]            `json:"outside,omitempty"`

	// Revivals restart all at once, Members and Turns one at a time, and Kubelets in Waves.
	Revivals []Member           `json:"revivals,omitempty"`
	Members  []Member           `json:"members,omitempty"`
	Turns    []Restart          `json:"turns,omitempty"`
	Kubelets map[string]Restart `json:"kubelets,omitempty"`
	Waves    int                `json:"waves,omitempty"`

	// Undone is why the run must fail once the rest is done.
	Undone string `json:"undone,omitempty"`
	// Again has another round follow after Wait seconds, with Previous as its option. Consults has it look beyond the play too.
	Again    bool     `json:"again"`
	Wait     int      `json:"wait,omitempty"`
	Previous []string `json:"previous"`
	Consults bool     `json:"-"`
	// Record is for the next part of rotate_all.yml.
	Record *ansible.Packed[*job.Record] `json:"record,omitempty"`
}

// Work is for certs_apply.
type Work struct {
	Etcd *etcdplan.Wanted `json:",omitempty"`
	Kube *kubeplan.Work   `json:",omitempty"`
	// Plugins has this control plane evict the pods that mount one of its PluginDirs.
	Plugins *inventory.KubePaths `json:",omitempty"`
	// Waits has Kube's changes wait for the signers, even on a host that asks them for nothing.
	Waits bool `json:",omitempty"`
}

// Check is for certs_check.
type Check struct {
	Etcd *etcdplan.Check `json:",omitempty"`
	Kube *kubeplan.Check `json:",omitempty"`
}

// Guest is work that is done by delegation. Name is its own among the requests.
type Guest struct {
	Name  string                 `json:"name"`
	Host  string                 `json:"host"`
	Asks  bool                   `json:"asks"`
	Work  *ansible.Packed[Work]  `json:"work,omitempty"`
	Check *ansible.Packed[Check] `json:"check,omitempty"`
}

// Member is an entry of etcd_restart_members.
type Member struct {
	Host         string                             `json:"host"`
	Service      string                             `json:"service"`
	EnvFile      string                             `json:"env_file"`
	ClientURL    string                             `json:"client_url"`
	PeerURL      string                             `json:"peer_url"`
	PID          int                                `json:"pid"`
	Restart      string                             `json:"restart"`
	Command      string                             `json:"restart_command"`
	Timeout      int                                `json:"timeout"`
	AllowOutage  bool                               `json:"allow_outage"`
	BackupPrefix string                             `json:"backup_prefix"`
	Etcdctl      string                             `json:"etcdctl"`
	Planned      *ansible.Packed[[]finding.Finding] `json:"planned,omitempty"`
	// Rank is its place in a roll that each member has planned for itself.
	Rank string `json:"rank,omitempty"`
}

// MemberOf has the options that come from the host's variables.
func MemberOf(host etcdplan.Host, service string) Member {
	vars := host.Vars
	return Member{
		Host: host.Name, Service: service, EnvFile: vars.EnvFile(service), Command: vars.RestartCommand, Timeout: vars.RestartTimeout,
		AllowOutage: vars.AllowOutage, BackupPrefix: vars.BackupPrefix, Etcdctl: path.Join(vars.BinDir, "etcdctl"),
	}
}

// Restart holds the options of kube_restart.
type Restart struct {
	Host         string   `json:"host"`
	Wave         int      `json:"wave"`
	Component    string   `json:"component"`
	Files        []string `json:"files"`
	Recover      bool     `json:"recover"`
	Replaces     int      `json:"replaces"`
	Expected     bool     `json:"expected"`
	Peers        []string `json:"peers"`
	Port         *int     `json:"port"`
	AllowOutage  bool     `json:"allow_outage"`
	BackupPrefix string   `json:"backup_prefix"`
	Etcdctl      string   `json:"etcdctl"`
	Crictl       string   `json:"crictl"`
	NewPod       bool     `json:"new_pod"`
	ConfigDir    string   `json:"kube_config_dir"`
	CertDir      string   `json:"kube_cert_dir"`
	ManifestDir  string   `json:"kube_manifest_dir"`
}

// New is a round with nothing to do.
func New(of string) Round {
	return Round{
		Of: of, Title: "Carry the plan out", Steps: []string{}, Previous: []string{},
		Work: map[string]*ansible.Packed[Work]{}, Checks: map[string]*ansible.Packed[Check]{},
	}
}

// Sign has the host sign the batch, or the outside signer for "".
func (r *Round) Sign(host string, batch signer.Batch) {
	switch {
	case batch.IsEmpty():
	case host == "":
		r.Outside = ansible.Pack(batch)
	case r.Batches == nil:
		r.Batches = map[string]*ansible.Packed[signer.Batch]{host: ansible.Pack(batch)}
	default:
		r.Batches[host] = ansible.Pack(batch)
	}
}

// Signs reports whether any signer is needed.
func (r Round) Signs() bool { return r.Outside != nil || len(r.Batches) > 0 }

// Arrange lists the steps, so that the loop spends no fork and no output on one that it would skip.
// Check mode signs nothing, and cannot see the round after one that it has not carried out.
func (r *Round) Arrange(previous []string, checkMode bool) {
	acts := !checkMode
	signs, anyClient := acts && r.Signs(), func(is func(Guest) bool) bool { return slices.ContainsFunc(r.Clients, is) }
	r.Again = r.Again && acts
	if r.Again {
		r.Previous = slices.Concat(previous, []string{r.Phase})
	}
	for _, step := range []struct {
		name   string
		needed bool
	}{
		{"show", r.Shows},
		{"prepare", len(r.Work) > 0},
		{"prepare_clients", signs && anyClient(func(c Guest) bool { return c.Asks })},
		{"prepare_controller", signs && r.Controller != nil && r.Controller.Asks},
		{"sign_outside", signs && r.Outside != nil},
		{"sign", signs && len(r.Batches) > 0},
		{"try_one_member", acts && r.First != ""},
		{"install", signs && len(r.Work) > 0},
		{"install_clients", anyClient(func(c Guest) bool { return c.Work != nil })},
		{"revive", len(r.Revivals) > 0},
		{"restart_members", len(r.Members) > 0},
		{"restart_control_planes", len(r.Turns) > 0},
		{"restart_workers", r.Waves > 0},
		{"install_controller", r.Controller != nil},
		{"check", acts && len(r.Checks) > 0},
		{"check_clients", acts && anyClient(func(c Guest) bool { return c.Check != nil })},
		{"wait", r.Again && r.Wait > 0},
		{"fail", r.Undone != ""},
		{"consult", r.Again && r.Consults},
		{"next", r.Again},
	} {
		if step.needed {
			r.Steps = append(r.Steps, step.name)
		}
	}
}
