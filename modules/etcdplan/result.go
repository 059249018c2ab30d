package etcdplan

import (
	"path"

	"clustercerts/internal/ansible"
	"clustercerts/internal/etcddir"
	"clustercerts/internal/etcdpki"
	"clustercerts/internal/finding"
	"clustercerts/internal/job"
	"clustercerts/internal/signer"
)

// Result is what the module returns.
type Result struct {
	Progress
	Pending    bool                                       `json:"pending" doc:"Whether there is anything to do."`
	Again      bool                                       `json:"again" doc:"Whether another round must follow this one."`
	Phase      string                                     `json:"phase" doc:"What this round is for."`
	Summary    []string                                   `json:"summary" doc:"The plan in sentences, cut short for a large fleet."`
	Orders     map[string]*ansible.Packed[etcdpki.Wanted] `json:"orders" doc:"The order for etcd_cert, for each host that differs."`
	Signer     string                                     `json:"signer" doc:"The member on which to run etcd_sign, if any."`
	SignerDir  string                                     `json:"signer_dir" doc:"Its certificate directory."`
	Batch      *ansible.Packed[signer.Batch]              `json:"batch,omitempty" doc:"What etcd_sign may sign and share."`
	First      string                                     `json:"first" doc:"The member that installs and tries its certificates before any other host, if any."`
	Checks     map[string]*ansible.Packed[etcdpki.Check]  `json:"checks" doc:"The closing check for etcd_check, for each host that has one."`
	Restarts   []Restart                                  `json:"restarts" doc:"The members to check for drift, in order."`
	Revivals   []Restart                                  `json:"revivals" doc:"The members to restart at once, in a recovery."`
	APIServers []APIServer                                `json:"api_servers" doc:"The API servers that must load ca.pem."`

	OutsideBatch *ansible.Packed[signer.Batch] `json:"outside_batch,omitempty" doc:"What etcd_sign, on the controller, asks of the outside signer."`
	Clients      []Client                      `json:"clients" doc:"The declared clients that have an order or a check."`
	Undone       string                        `json:"undone,omitempty" doc:"Why the run must fail once the rest is done."`
	Record       *ansible.Packed[*job.Record]  `json:"record,omitempty" doc:"In rotate_all.yml, the job's record with etcd's CA in it."`
}

// Restart holds the options for one member's restart.
type Restart struct {
	Host         string                             `json:"host" doc:"The member."`
	Service      string                             `json:"service" doc:"etcd or etcd-events."`
	EnvFile      string                             `json:"env_file" doc:"Its settings."`
	ClientURL    string                             `json:"client_url" doc:"Where it listens, if no env file says so."`
	PeerURL      string                             `json:"peer_url" doc:"The same for peers."`
	PID          int                                `json:"pid" doc:"Its process."`
	Restart      string                             `json:"restart" doc:"drift or change."`
	Command      string                             `json:"restart_command" doc:"What restarts it, if not systemd."`
	Timeout      int                                `json:"timeout" doc:"Seconds to wait for it."`
	AllowOutage  bool                               `json:"allow_outage" doc:"Whether quorum may be lost."`
	BackupPrefix string                             `json:"backup_prefix" doc:"Where the snapshot goes."`
	Etcdctl      string                             `json:"etcdctl" doc:"What takes it."`
	Planned      *ansible.Packed[[]finding.Finding] `json:"planned,omitempty" doc:"The drift that its new files will cause."`
}

// APIServer holds the options for kube_restart.
type APIServer struct {
	Host      string   `json:"host" doc:"The control plane."`
	CAFile    string   `json:"ca_file" doc:"etcd's CA file there."`
	Peers     []string `json:"peers" doc:"The other control planes."`
	Port      int      `json:"port" doc:"Their port."`
	ConfigDir string   `json:"kube_config_dir" doc:"Kubernetes' directory."`
	CertDir   string   `json:"kube_cert_dir" doc:"Its certificate directory."`
	Manifests string   `json:"kube_manifest_dir" doc:"Its static pods' directory."`
	Outage    bool     `json:"allow_outage" doc:"Whether it may restart while no other is ready."`
}

func newResult(cluster etcdpki.Cluster, plan etcdpki.Plan, checkMode bool) Result {
	result := Result{
		// Check mode cannot see the round after one that it has not carried out.
		Pending: plan.Pending(), Again: plan.Again && !checkMode, Phase: plan.Phase, Signer: plan.Signer, Summary: plan.Sentences(),
		Orders:   map[string]*ansible.Packed[etcdpki.Wanted]{},
		Restarts: restarts(plan.Restarts), Revivals: restarts(plan.Revivals), APIServers: apiServers(cluster, plan.APIServers),
	}
	result.First, result.Checks = plan.First, map[string]*ansible.Packed[etcdpki.Check]{}
	if plan.Undone != nil {
		result.Undone, result.Pending = plan.Undone.Error(), true
	}
	for _, check := range plan.Checks {
		if !checkMode {
			result.Checks[check.Host] = ansible.Pack(check)
		}
	}
	for _, order := range plan.Orders {
		result.Orders[order.Host.Name] = ansible.Pack(order.Wanted)
	}
	for _, member := range cluster.Members() {
		if member.Name == plan.Signer {
			result.Batch, result.SignerDir = ansible.Pack(etcddir.BatchFor(member.Vars.CertDir, plan.Orders...)), member.Vars.CertDir
		}
	}
	return result
}

func restarts(planned []etcdpki.Restart) []Restart {
	all := []Restart{}
	for _, r := range planned {
		vars := r.Host.Vars
		restart := Restart{
			Host: r.Host.Name, Service: r.Service, EnvFile: vars.EnvFile(r.Service), PID: r.PID, Restart: r.Policy,
			Command: vars.RestartCommand, Timeout: vars.RestartTimeout, AllowOutage: vars.AllowOutage,
			BackupPrefix: vars.BackupPrefix, Etcdctl: path.Join(vars.BinDir, "etcdctl"),
		}
		restart.ClientURL, restart.PeerURL = r.UndeclaredURLs()
		if r.AfterChanges {
			restart.Planned = ansible.Pack(append([]finding.Finding{}, r.Predicted...))
		}
		all = append(all, restart)
	}
	return all
}

func apiServers(cluster etcdpki.Cluster, hosts []etcdpki.Host) []APIServer {
	all := []APIServer{}
	for _, host := range hosts {
		vars := host.Vars
		server := APIServer{
			Host: host.Name, CAFile: path.Join(vars.CertDir, etcdpki.CAFile), Peers: cluster.APIServersBesides(host),
			Port: vars.APIServerPort, ConfigDir: vars.KubeConfigDir, Outage: vars.MayStopAPI(),
			CertDir: vars.KubeCertDir, Manifests: vars.ManifestDir,
		}
		all = append(all, server)
	}
	return all
}
