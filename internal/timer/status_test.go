package timer

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"clustercerts/internal/ansible"
	"clustercerts/internal/inventory"
	. "clustercerts/internal/moduletest"
	"clustercerts/internal/report/outcome"
)

func TestALookSaysWhatIsBehindAndWritesNothing(t *testing.T) {
	m := newMember(t)
	assert.Empty(t, m.Faults(m.variables.Policy()), "there is no timer")
	require.NoError(t, m.fire())
	self, _ := os.ReadFile("/proc/self/exe")
	require.NoError(t, file{m.home().path(programFile), self, 0o700}.write())
	assert.Empty(t, m.Faults(m.variables.Policy()))

	m.variables["etcd_certs_renew_before"], m.units[timerUnit] = "400d", unitState{}
	m.variables["etcd_certs_clients"] = []any{map[string]any{"name": "backup", "host": "e1"}}
	Write(t, m.home().path(programFile), []byte("another release"))
	Write(t, m.home().path(successFile), fmt.Appendln(nil, time.Now().Add(-3*Day).Unix()))
	before := Tree(t, m.root)

	said := fmt.Sprint(m.Faults(m.variables.Policy()))
	task := ansible.Task{Caller: ansible.Caller{BinDir: m.BinDir}}
	RemindOf(&task, inventory.EtcdClient{Name: "backup", Host: "e1"})

	for _, words := range []string{
		"etcd_certs_renew_before is (not set) for the timer, and 400d for this run", "client-backup for this run", "another release",
		"it is stopped", "has succeeded since",
	} {
		assert.Contains(t, said, words)
	}
	assert.Contains(t, fmt.Sprint(task.Warnings), "it does not know client-backup")
	assert.Equal(t, before, Tree(t, m.root))
}

func TestAFailureIsToldUntilARunSucceeds(t *testing.T) {
	m := newMember(t)
	require.NoError(t, os.Remove(m.dir+"/admin-e1.pem"))
	require.Error(t, m.fire())
	assert.Regexp(t, `its last run failed: .*admin-e1.pem: it does not exist`, fmt.Sprint(m.Faults(nil)))
	require.NoError(t, m.renew(Renewal{}))
	assert.NotContains(t, fmt.Sprint(m.Faults(nil)), "timer_failed")
}

func TestCheckModeShowsTheValuesAndTheFirstRun(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("NOT RUN: only root installs a timer")
	}
	m := newMember(t, Valid(-165*Day, 200*Day))
	m.store()
	m.variables["etcd_certs_renew_before"], m.variables["ip"] = "300d", "127.0.0.2"
	m.variables["etcd_certs_restart_command"] = "TOKEN=secret restart"
	before := Tree(t, m.root)

	done, err := Install{Host: m.Host, Variables: m.variables, CheckMode: true}.Run()

	require.NoError(t, err)
	assert.Equal(t, []string{
		"etcd_certs_renew_before: (not set) -> 300d", "etcd_certs_restart_command: (not set) -> (a command of 20 characters)",
		"ip: 127.0.0.1 -> 127.0.0.2",
	}, done.Values)
	assert.Contains(t, done.Did, outcome.Step{Action: outcome.Renewed, Subject: m.dir + "/member-e1.pem", Reason: "renewal_due"})
	assert.Equal(t, before, Tree(t, m.root))
}

func TestTheSettingsOfTheLastReleaseStillServe(t *testing.T) {
	m := newMember(t, Valid(-165*Day, 200*Day))
	Write(t, m.home().path(markFile))
	Write(t, m.home().path(formerSettingsFile), fmt.Appendf(nil, `{
		"Variables": {"inventory_hostname": "e1", "group_names": ["etcd"], "ip": "127.0.0.1", "ipv4_stack": true, "etcd_cert_dir": %[2]q,
			"etcd_certs_env_dir": %[1]q, "kube_config_dir": %[1]q, "certificates_key_size": 2048, "certificates_duration": 365},
		"APIServers": {}, "MetricsFile": "%[1]s/clustercerts.prom", "Daily": true,
		"Etcd": {"Validity": 43200000000000000, "RenewBefore": 25920000000000000}, "Kube": {"Validity": 31536000000000000, "RenewBefore": 0},
		"Members": ["e1", "e2", "e3"], "ControlPlanes": null}`, m.root, m.dir))

	require.NoError(t, m.renew(Renewal{Unattended: true}))

	assert.WithinDuration(t, time.Now().Add(500*Day), Load(t, m.dir, "member-e1").Cert.NotAfter, time.Hour)
	assert.Contains(t, fmt.Sprint(m.Faults(m.variables.Policy())), "etcd_certs_renew_before is 300d for the timer")
}
