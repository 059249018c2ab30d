package etcdrestart_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"clustercerts/internal/etcdtest"
	mt "clustercerts/internal/moduletest"
	"clustercerts/modules/steps"
)

func TestSettingsAndABinaryThatAreNotLoadedAreDrift(t *testing.T) {
	t.Parallel()
	c := start(t, etcdtest.Options{Members: 1, Version: "3.5", Env: map[string]string{"NOTE": `"two words"`}})
	m := c.Members[0]

	t.Run("what a running member does not read is not", func(t *testing.T) {
		m.SetEnv(map[string]string{"ETCD_INITIAL_CLUSTER_STATE": "existing", "ETCDCTL_DEBUG": "false", "NOTE": "'two words' ", "#ETCD_X": "1"})
		c.isCurrent(t, m, nil)
	})
	t.Run("a setting is added, changed and removed, and no value is shown", func(t *testing.T) {
		for _, settings := range []map[string]string{{"ETCD_X_TOKEN": "secret-1"}, {"ETCD_X_TOKEN": "secret-2"}, {"GOGC": "50"}} {
			m.SetEnv(settings)
			assert.NotContains(t, c.restartsOnce(t, m, mt.Diff, "settings_not_loaded").Raw, "secret")
		}
		mt.Shell(t, m.Dir, "sed -i /ETCD_X_TOKEN/d etcd.env")
		reply := c.restartsOnce(t, m, nil, "settings_not_loaded")
		assert.Equal(t, "etcd runs with another ETCD_X_TOKEN", reply.Reasons[0].Message)
	})
	t.Run("the binary is copied again, then replaced", func(t *testing.T) {
		mt.Shell(t, m.BinDir, "cp -L etcd new && mv new etcd")
		c.isCurrent(t, m, nil)
		mt.Shell(t, m.BinDir, "cp etcd new && echo >>new && mv new etcd")
		c.restartsOnce(t, m, nil, "binary_not_loaded")
	})
	t.Run("a setting that the start overrides costs one restart and draws a warning", func(t *testing.T) {
		m.SetEnv(map[string]string{"GOGC": "60"})
		overriding := "cp -p etcd.env kept; echo GOGC=70 >>etcd.env; mv etcd.env next; mv kept etcd.env; " + script(m, "stop") +
			`; sleep 0.2; setsid env -i $(grep ^[EG] next) "$PWD/bin/etcd" >>etcd.log 2>&1 & echo $! >etcd.pid`
		reply := c.restartsOnce(t, m, mt.Args{"restart_command": "cd '" + m.Dir + "'; " + overriding}, "settings_not_loaded")
		assert.Contains(t, reply.Warned(), "did not take GOGC")
	})
}

// Five members would keep quorum through a second loss.
func TestABadSettingCostsOneMemberHoweverOftenItIsRun(t *testing.T) {
	t.Parallel()
	c := start(t, etcdtest.Options{Members: 5})
	lost, next := c.followers()[0], c.followers()[1]
	set := func(value string) {
		for _, m := range c.Members {
			m.SetEnv(map[string]string{"ETCD_MAX_TXN_OPS": value})
		}
	}
	set("plenty")
	c.run(lost, mt.Args{"timeout": 3, "snapshot": false}).Refused(t, "restart_failed")
	// The mark of the failed roll would lapse by itself.
	_, _ = next.Etcdctl("lease", "revoke", "636c757363657202")
	assert.Regexp(t, lost.Name+" is unreachable.*ETCD_MAX_TXN_OPS", c.refuses(t, next, "quorum_at_risk").Msg)

	next.SetEnv(map[string]string{"ETCD_LISTEN_CLIENT_URLS": lost.ClientURL})
	assert.Contains(t, c.refuses(t, next, "quorum_at_risk").Msg, "ETCD_LISTEN_CLIENT_URLS", "it works, though not where its file says")
	next.SetEnv(map[string]string{"ETCD_LISTEN_CLIENT_URLS": next.ClientURL})

	set("256")
	lost.Start()
	lost.WaitHealthy()
	assert.True(t, c.run(next, mt.Args{"snapshot": false}).OK(t).Restarted)
}

func inventoryOf(m *etcdtest.Member, more mt.Args) mt.Args {
	return mt.Args{"inventory": mt.Args{
		"inventory_hostname": m.Name, "group_names": []string{"etcd"}, "etcd_cert_dir": m.CertDir, "etcd_certs_env_dir": m.Dir,
		"bin_dir": m.BinDir, "etcd_cluster_setup": true, "certificates_key_size": 2048, "certificates_duration": 365,
	}.With(more)}
}

func TestWhatIsPendingAfterKubespray(t *testing.T) {
	t.Parallel()
	m := start(t, etcdtest.Options{Members: 1}).Members[0]
	asked, never := mt.Args{"asked": "etcd"}, mt.Args{"etcd_certs_restart": "never"}
	pending := func(variables mt.Args, more ...mt.Args) mt.Reply {
		return mt.Run(steps.SurveyDrift, inventoryOf(m, variables).With(more...)).OK(t)
	}
	const turn = `"service":"etcd"`

	assert.NotContains(t, pending(nil, asked).Raw, turn, "a restart that would load nothing")
	assert.Contains(t, pending(nil, asked, mt.Check).Raw, `"planned"`)

	m.SetEnv(map[string]string{"ETCD_MAX_TXN_OPS": "256"})
	assert.Contains(t, pending(nil).Raw, turn, "a restart that an earlier run asked for")
	assert.Contains(t, pending(mt.Args{"cert_management": "none"}).Raw, turn)
	assert.Contains(t, pending(never, asked).Raw, turn)
	for _, variables := range []mt.Args{never, {"etcd_cluster_setup": false}} {
		reply := pending(variables)
		assert.NotContains(t, reply.Raw, turn)
		assert.Contains(t, reply.Warned(), "settings_not_loaded")
	}

	m.Stop()
	assert.NotContains(t, pending(nil, asked, mt.Check).Raw, turn)
	mt.Run(steps.SurveyDrift, inventoryOf(m, nil).With(asked)).Refused(t, "drift_unknown")
}

func TestTheCheckBeforeAnUpgrade(t *testing.T) {
	t.Parallel()
	m := start(t, etcdtest.Options{Members: 1, Version: "3.5"}).Members[0]
	check := func(version string, variables mt.Args) mt.Reply {
		return mt.Run(steps.SurveyUpgrade, inventoryOf(m, variables).With(mt.Args{"version": version}))
	}
	docker := func(tag string) mt.Args {
		dir := t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(dir, "etcd"), []byte("docker run -v /a:/a:ro registry:5000/etcd:"+tag+" \\\n"), 0o600))
		return mt.Args{"etcd_deployment_type": "docker", "bin_dir": dir}
	}
	const nothing, cleanUp = `"settings":{}`, `"ETCD_ENABLE_V2":"false"`

	assert.Contains(t, check("3.5.40", nil).OK(t).Raw, nothing)
	assert.Contains(t, check("3.6.10", nil).OK(t).Raw, cleanUp)
	assert.Contains(t, check("v3.6.10", docker("v3.5.26")).OK(t).Raw, cleanUp)
	assert.Contains(t, check("3.6.10", docker("v3.6.4")).OK(t).Raw, nothing)
	assert.Contains(t, check("3.6.10", docker("v3.5.25")).Refused(t, "upgrade_unsafe").Msg, "3.5.26")
	check("3.6.10", docker("latest")).Refused(t, "upgrade_unsafe")
	check("newest", nil).Refused(t, "bad_inventory")
	m.Stop()
	assert.Contains(t, check("3.6.10", nil).Refused(t, "upgrade_unsafe").Msg, "it is stopped")
}
