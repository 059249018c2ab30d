package plan

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"clustercerts/internal/encryption"
	"clustercerts/internal/finding"
	jobs "clustercerts/internal/job"
	"clustercerts/internal/report/outcome"
)

// Each history has its first run killed at another step, and then more at random, with something else in between.
func TestARotationOfTheEncryptionKeySurvivesKillsAndKubespray(t *testing.T) {
	for seed := range uint64(*histories * 50) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			providers := []string{"secretbox", "aescbc"}
			old := kubesprays(providers[seed/50%2], "old", "secrets")
			v := newVault(t, seed, 1+int(seed%3), old)
			v.vars.EncryptionProvider = []string{"", "", "secretbox", "aescbc"}[v.random.IntN(4)]
			v.vars.EncryptionResources = [][]string{{"secrets"}, {"configmaps", "secrets"}, {"*.*"}}[v.random.IntN(3)]
			v.values[9].Key = encryption.Plain
			goesBack := v.random.IntN(4) == 0
			reboot := func() { v.restart(v.hosts[v.random.IntN(len(v.hosts))]) }
			between := [][]func(){{v.stockKubespray, v.timer}, {v.linkedKubespray, reboot}}[v.random.IntN(2)]

			until := v.runWithKills(1+int(seed%50), between, goesBack)

			if until == "rollback" {
				v.requireSettled(old)
			} else {
				v.requireRotated(cmp.Or(v.vars.EncryptionProvider, old[0].Keys[0].Provider))
			}
		})
	}
}

func (v *vault) runWithKills(firstKill int, between []func(), goesBack bool) (until string) {
	isOpen := func(h *vaultHost) bool { return h.record != nil && h.record.Ended.IsZero() }
	for kills := 0; ; kills++ {
		v.fuse = []int{firstKill, 1 + v.random.IntN(12), -1}[min(1, kills)+kills/10]
		_, err := v.run(Goal{Until: until})
		if v.fuse = -1; codeOfRefusal(err) == finding.RollbackTooLate {
			until, goesBack = "finish", false
			continue
		}
		if !errors.Is(err, errRekeyKilled) {
			require.NoError(v.t, err)
			return until
		}
		if record := newRekey(v.cluster(), Goal{}).record; record.Number > 0 {
			until = map[bool]string{false: "finish", true: "rollback"}[record.Back || goesBack && record.Ended.IsZero()]
		}
		for _, event := range between {
			if slices.ContainsFunc(v.hosts, isOpen) && newRekey(v.cluster(), Goal{}).record.Ended.IsZero() {
				event()
				_ = v.step("something between two runs")
			}
		}
	}
}

func codeOfRefusal(err error) finding.Code {
	if refusal, refused := errors.AsType[*finding.Refusal](err); refused {
		return refusal.Code
	}
	return ""
}

func secretboxVault(t *testing.T) *vault {
	return newVault(t, 1, 3, kubesprays("secretbox", "old", "secrets"))
}

func (v *vault) mustRun(goal Goal) Round {
	round, err := v.run(goal)
	require.NoError(v.t, err)
	return round
}

func TestCheckModePredictsEveryRestartOfTheEncryptionJob(t *testing.T) {
	for provider, each := range map[string]int{"secretbox": 3, "aescbc": 5} {
		v := newVault(t, 1, 3, kubesprays(provider, "old", "secrets"))
		round, err := NextFor(v.cluster(), Goal{Name: jobs.Encrypt, DryRun: true})
		require.NoError(t, err)

		v.mustRun(Goal{})

		assert.Equal(t, 3*each, v.restarts, provider)
		assert.Len(t, slices.DeleteFunc(round.Later, func(s outcome.Step) bool { return s.Action != outcome.Restarted }), v.restarts)
	}
}

func TestTheEncryptionJobRefusesBeforeItsFirstWrite(t *testing.T) {
	for name, c := range map[string]struct {
		spoil func(*Cluster, *Encryption)
		want  finding.Code
	}{
		"a silent host":        {func(c *Cluster, _ *Encryption) { c.Nodes[2].Observed = nil }, finding.HostAbsent},
		"under --limit":        {func(c *Cluster, _ *Encryption) { c.Nodes[2].OutsideLimit = true }, finding.HostAbsent},
		"an unlisted server":   {func(_ *Cluster, e *Encryption) { e.Stored.Servers = []string{"a", "b", "c", "d"} }, finding.HostAbsent},
		"no flag":              {func(c *Cluster, _ *Encryption) { c.Nodes[1].Observed.Encryption = nil }, finding.EncryptionOff},
		"KMS":                  {func(_ *Cluster, e *Encryption) { e.Shape = kubesprays("kms", "", "secrets") }, finding.EncryptionKMS},
		"the only API server":  {func(c *Cluster, _ *Encryption) { c.Nodes = c.Nodes[:1] }, finding.OutageNeeded},
		"an unknown algorithm": {func(c *Cluster, _ *Encryption) { c.Nodes[0].Variables.EncryptionProvider = "rot13" }, finding.BadInventory},
		"a bad resource": {
			func(c *Cluster, _ *Encryption) { c.Nodes[0].Variables.EncryptionResources = []string{"Secrets"} }, finding.BadInventory,
		},
		"a lost key": {func(c *Cluster, _ *Encryption) {
			for _, node := range c.Nodes {
				node.Observed.Encryption.Stored.Holdings[0].Key.ID = ""
			}
		}, finding.EncryptionUnreadable},
	} {
		cluster := secretboxVault(t).cluster()
		c.spoil(&cluster, cluster.Nodes[0].Observed.Encryption)
		_, err := NextFor(cluster, Goal{Name: jobs.Encrypt})
		assert.Equal(t, c.want, codeOfRefusal(err), name)
	}
}

func TestTheEncryptionJobStopsResumesAndDoesNotGoBackOnceTheOldKeyGoes(t *testing.T) {
	v := secretboxVault(t)
	v.mustRun(Goal{Until: "rollback"})
	v.mustRun(Goal{Until: "finish"})
	require.Zero(t, v.steps)
	for i, until := range []string{"stage", "trust", "switch"} {
		v.mustRun(Goal{Until: until})
		assert.Equal(t, 3*i, v.restarts, until)
	}
	v.mustRun(Goal{Until: "rewrite"})
	v.fuse = 2
	_, err := v.run(Goal{})
	require.ErrorIs(t, err, errRekeyKilled)

	_, err = v.run(Goal{Until: "rollback"})

	assert.Equal(t, finding.RollbackTooLate, codeOfRefusal(err))
	v.mustRun(Goal{})
	v.requireRotated("secretbox")
	assert.Equal(t, 1, v.keys)
}

func TestRotateAllReplacesTheEncryptionKeyOnceAndTakesNoEarlierJobForItsOwn(t *testing.T) {
	v := secretboxVault(t)
	v.mustRun(Goal{Until: "trust"})
	record, steps := &jobs.Record{Began: v.now}, v.steps
	v.mustRun(Goal{Part: jobs.Open, Record: record})
	require.Equal(t, steps, v.steps)

	for range 2 {
		assert.NotZero(t, v.mustRun(Goal{Part: jobs.Replace, Record: record}).Rekeyed)
	}
	v.mustRun(Goal{Part: jobs.Replace})

	assert.Equal(t, 2, v.keys)
	v.requireRotated("secretbox")
}

func TestAControlPlaneFromABackupCatchesUpAndBringsNoOldJobBack(t *testing.T) {
	v := secretboxVault(t)
	v.mustRun(Goal{Until: "stage"})
	backup := *v.hosts[0]
	v.mustRun(Goal{})
	v.mustRun(Goal{})
	backup.isBroken, v.hosts[0] = true, &backup

	v.mustRun(Goal{Until: "finish"})

	assert.Equal(t, 2, v.keys)
	v.requireRotated("secretbox")
}

func TestTheKeptKeysOpenARestoredSnapshot(t *testing.T) {
	v := secretboxVault(t)
	snapshot := slices.Clone(v.values)
	v.mustRun(Goal{})
	v.values = snapshot
	for _, h := range v.hosts {
		h.isBroken = true
	}

	v.mustRun(Goal{})
	v.requireRotated("secretbox")
}

func TestAFileThatNoAPIServerMayLoad(t *testing.T) {
	loaded := kubesprays("secretbox", "old", "secrets")
	loaded[0].Keys[0].Name = "key2"
	with := func(keys ...encryption.Key) encryption.Shape {
		return encryption.Shape{{Resources: []string{"secrets"}, Keys: keys}}
	}
	dropped := encryption.Shape{{Resources: []string{"configmaps"}, Keys: loaded[0].Keys}}
	other := encryption.Key{Provider: "secretbox", Name: "other", ID: "other"}
	for name, c := range map[string]struct {
		file    encryption.Shape
		onAll   bool
		blocked finding.Code
	}{
		"renamed":               {kubesprays("secretbox", "old", "secrets"), true, finding.EncryptionUnreadable},
		"a resource dropped":    {dropped, true, finding.EncryptionUnreadable},
		"a writer nobody reads": {with(other, loaded[0].Keys[0]), true, finding.EncryptionNotLoaded},
		"on one host":           {with(loaded[0].Keys[0], other), false, finding.EncryptionDiffers},
		"a harmless key added":  {with(loaded[0].Keys[0], other), true, ""},
	} {
		t.Run(name, func(t *testing.T) {
			v := newVault(t, 1, 3, loaded)
			for _, h := range v.hosts {
				if c.onAll || h.name == "cp1" {
					h.write(c.file)
				}
			}
			nodes := v.cluster().Nodes
			check := &hostCheck{want: Wanted{ControlPlane: true, fleet: &fleet{encrypting: nodes}}, host: *nodes[0].Observed}

			require.Equal(t, c.blocked != "", check.checkEncryption())

			assert.True(t, finding.Has(check.Findings(), cmp.Or(c.blocked, finding.EncryptionNotLoaded)), check.Findings())
			v.mustRun(Goal{})
			v.requireSettled(v.hosts[0].file)
			assert.Equal(t, "key", v.hosts[0].file.KeysOf("secrets")[0].Name)
		})
	}
}

func TestTheLinkKeepsTheFileInUseAndLetsKubeadmLoadNoBadOne(t *testing.T) {
	v, seed := secretboxVault(t), Goal{Name: "seed"}
	assert.Equal(t, KeptAsKubesprays, v.mustRun(seed).Kept)
	v.vars.EncryptionResources = []string{"secrets", "configmaps"}
	round := v.mustRun(seed)
	assert.Equal(t, KeptOtherwise, round.Kept)
	assert.Len(t, round.Warnings, 1)
	require.Zero(t, v.steps)

	v.mustRun(Goal{Until: "switch"})
	v.linkedKubespray()
	assert.Equal(t, v.hosts[0].file, v.hosts[3].file)

	v.stockKubespray()
	_, err := v.run(seed)
	assert.Equal(t, finding.EncryptionUnreadable, codeOfRefusal(err))
}
