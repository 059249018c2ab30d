package etcdround_test

import (
	"encoding/base64"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/require"

	mt "clustercerts/internal/moduletest"
	"clustercerts/modules/etcdround"
	"clustercerts/modules/steps"
)

func TestMain(m *testing.M) { mt.Main(m) }

var storedByPlan = regexp.MustCompile(`^ca(-key)?\.pem | leftover$`)

type groups map[string][]string

// fleet plays the etcd_certs role over hosts that are directories.
type fleet struct {
	t        require.TestingT
	root     string
	groups   groups
	vars     mt.Args
	hostVars map[string]mt.Args
	// plan holds further options of the plan.
	plan        mt.Args
	down, limit []string
	// ahead is how far a host's clock is ahead of the controller's.
	ahead map[string]time.Duration
	// homes has the hosts whose directory is not the one of their name.
	homes map[string]string
	// signer holds the options for an outside signer, and signedCA its last intermediate.
	signer   mt.Args
	signedCA string
	clients  []mt.Args
}

func newFleet(t *testing.T, g groups) *fleet {
	return &fleet{t: t, root: t.TempDir(), groups: g, vars: mt.Args{}, hostVars: map[string]mt.Args{}}
}

// usual is converged: three members, a control plane and a worker with Cilium on etcd.
func usual(t *testing.T) *fleet {
	f := newFleet(t, groups{"etcd": {"e1", "e2", "e3"}, "kube_control_plane": {"cp"}, "kube_node": {"w1"}})
	f.hostVars = map[string]mt.Args{"e1": {"ip": "192.0.2.1"}, "e2": {"ip": "192.0.2.2"}, "e3": {"ip": "192.0.2.3"}}
	f.play(mt.Run, nil).OK(t)
	return f
}

func (f *fleet) hosts() []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(slices.Collect(maps.Values(f.groups))...))))
}

func (f *fleet) home(host string) string {
	if home := f.homes[host]; home != "" {
		return home
	}
	return filepath.Join(f.root, host)
}

func (f *fleet) dir(host string) string             { return filepath.Join(f.home(host), "ssl") }
func (f *fleet) read(host, name string) []byte      { return mt.Read(f.t, filepath.Join(f.dir(host), name)) }
func (f *fleet) sh(script string) string            { return mt.Shell(f.t, f.root, script) }
func (f *fleet) judge(host, kind string) mt.Verdict { return mt.Judge(f.t, f.dir(host), kind+"-"+host) }
func (f *fleet) write(path string, content ...[]byte) {
	mt.Write(f.t, filepath.Join(f.root, path), content...)
}

func (f *fleet) inventory(host string) mt.Args {
	home := f.home(host)
	var names []string
	for group, hosts := range f.groups {
		if slices.Contains(hosts, host) {
			names = append(names, group)
		}
	}
	return mt.Args{
		"inventory_hostname": host, "group_names": names, "groups": f.groups, "ipv4_stack": true, "etcd_cluster_setup": true,
		"ansible_default_ipv4": mt.Args{"address": "127.0.0.1"},
		"kube_network_plugin":  "cilium", "certificates_key_size": 2048, "certificates_duration": 365, "etcd_certs_key_type": "ecdsa",
		"cilium_identity_allocation_mode": "kvstore", "etcd_owner": os.Getuid(), "etcd_cert_group": os.Getgid(),
		"etcd_cert_dir": f.dir(host), "etcd_certs_env_dir": home, "etcd_data_dir": home + "/data",
		"calico_cert_dir": home + "/calico", "cilium_cert_dir": home + "/cilium", "kube_config_dir": home, "kube_manifest_dir": home,
	}.With(f.vars, f.hostVars[host])
}

// outcome is the task that failed, or else the plan, with what the other tasks said.
type outcome struct {
	mt.Reply
	// reasons are by host, from its first etcd_cert task.
	reasons    map[string][]string
	transcript string
}

// survey joins a report to the host's variables, as the action plugin does.
func (f *fleet) survey(host string, options ...mt.Args) (string, mt.Reply) {
	envelope := mt.Args{"Inventory": f.inventory(host), "Received": time.Now().Add(-f.ahead[host]).Unix(), "Problem": "unreachable"}
	var reply mt.Reply
	if !slices.Contains(f.down, host) {
		reply = mt.Run(steps.SurveyEtcd, mt.Args{"inventory": f.inventory(host)}.With(options...))
		envelope["Report"], envelope["Problem"] = reply.Report, ""
	}
	encoded, err := json.Marshal(envelope)
	require.NoError(f.t, err)
	return base64.StdEncoding.EncodeToString(encoded), reply
}

// play is one round: survey, plan, cert, sign, cert.
func (f *fleet) play(run mt.Runner, mode mt.Args) (result outcome) {
	result.reasons = map[string][]string{}
	failed := func(reply mt.Reply) bool {
		if result.transcript += reply.Raw; reply.Failed {
			result.Reply = reply
		}
		return reply.Failed
	}
	isDown := func(host string) bool { return slices.Contains(f.down, host) }
	inPlay := slices.DeleteFunc(f.hosts(), func(host string) bool { return isDown(host) || f.limit != nil && !slices.Contains(f.limit, host) })
	var surveys []string
	for _, host := range slices.Concat(f.groups["etcd"],
		slices.DeleteFunc(slices.Clone(inPlay), func(h string) bool { return slices.Contains(f.groups["etcd"], h) })) {
		survey, reply := f.survey(host)
		if surveys = append(surveys, survey); failed(reply) {
			return result
		}
	}
	planner := slices.DeleteFunc(slices.Clone(f.groups["etcd"]), isDown)[0]
	plan := run(etcdround.Module, mode.With(f.plan, f.companyOptions(),
		mt.Args{"host": planner, "groups": f.groups, "in_play": inPlay, "surveys": surveys}))
	if result.Reply = plan; failed(plan) {
		return result
	}
	requests := mt.Args{}
	for _, client := range plan.Clients {
		if client.Work != "" {
			plan.Orders[client.Name] = client.Work
		}
	}
	for _, host := range slices.Sorted(maps.Keys(plan.Orders)) {
		reply := run(steps.Apply, mode.With(mt.Diff, mt.Args{"work": plan.Orders[host]}))
		if failed(reply) {
			return result
		}
		for _, reason := range reply.Reasons {
			result.reasons[host] = append(result.reasons[host], filepath.Base(reason.Path)+" "+reason.Code)
		}
		if reply.Request != "" {
			requests[host] = reply.Request
		}
	}
	if len(requests) == 0 && (plan.Outside == "" || mode != nil) {
		return result
	}
	batch := plan.Outside + strings.Join(slices.Collect(maps.Values(plan.Batches)), "")
	signed := run(steps.Sign, f.signer.With(mt.Args{"batch": batch, "requests": requests}))
	if f.signedCA = signed.CA; failed(signed) {
		return result
	}
	rest := slices.DeleteFunc(slices.Sorted(maps.Keys(requests)), func(host string) bool { return host == plan.First })
	for _, host := range slices.Concat(strings.Fields(plan.First), rest) {
		if failed(run(steps.Apply, mt.Diff.With(mt.Args{"work": plan.Orders[host], "deliveries": signed.Deliveries[host]}))) {
			return result
		}
	}
	return result
}

func (f *fleet) untouchedBy(mode mt.Args) outcome {
	before := mt.Tree(f.t, f.root)
	result := f.play(mt.Run, mode)
	require.Empty(f.t, cmp.Diff(before, mt.Tree(f.t, f.root)), result.Summary)
	return result
}

// converge returns the run and the hosts that it touched. It also checks that
// check mode predicted it, and that a second run changes nothing.
func (f *fleet) converge() (outcome, []string) {
	predicted, before := f.untouchedBy(mt.Check), mt.Tree(f.t, f.root)
	predicted.OK(f.t)
	result := f.play(mt.Run, nil)
	result.OK(f.t)
	require.Equal(f.t, predicted.Changed, result.Changed)
	// The plan itself stores a new CA. In check mode it does not, so the hosts report those files too.
	if planner := f.groups["etcd"][0]; result.Changed {
		if predicted.reasons[planner] = slices.DeleteFunc(predicted.reasons[planner],
			storedByPlan.MatchString); len(predicted.reasons[planner]) == 0 {
			delete(predicted.reasons, planner)
		}
	}
	require.Equal(f.t, predicted.reasons, result.reasons)

	delete(f.vars, "force_etcd_cert_refresh")
	again := f.untouchedBy(nil).OK(f.t)
	require.False(f.t, again.Pending || again.Changed, again.Summary)

	var touched []string
	for path, state := range mt.Tree(f.t, f.root) {
		if parts := strings.Split(path, "/"); len(parts) > 1 && before[path] != state {
			touched = append(touched, parts[1])
		}
	}
	return result, slices.Compact(slices.Sorted(slices.Values(touched)))
}

// refuses checks a refusal in both modes, and that it changes nothing.
func (f *fleet) refuses(t *testing.T, code string) string {
	t.Helper()
	f.untouchedBy(mt.Check).Refused(t, code)
	return f.untouchedBy(nil).Refused(t, code).Msg
}

// linkPlugin does what Kubespray's tasks for a network plugin do.
func (f *fleet) linkPlugin(host, plugin string, mode os.FileMode) {
	dir := filepath.Join(f.root, host, plugin)
	require.NoError(f.t, os.MkdirAll(dir, 0o750))
	for link, source := range pluginLinks(host) {
		require.NoError(f.t, os.Link(filepath.Join(f.dir(host), source), filepath.Join(dir, link)))
		require.NoError(f.t, os.Chmod(filepath.Join(dir, link), mode))
	}
}

func pluginLinks(host string) map[string]string {
	return map[string]string{"ca_cert.crt": "ca.pem", "cert.crt": "node-" + host + ".pem", "key.pem": "node-" + host + "-key.pem"}
}

func (f *fleet) requirePluginFollows(host, plugin string) {
	dir := filepath.Join(f.root, host, plugin)
	require.Equal(f.t, []string{"ca_cert.crt", "cert.crt", "key.pem"}, mt.Files(f.t, dir))
	for link, source := range pluginLinks(host) {
		require.Equal(f.t, string(f.read(host, source)), string(mt.Read(f.t, filepath.Join(dir, link))), link)
	}
}
