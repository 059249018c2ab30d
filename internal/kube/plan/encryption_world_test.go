package plan

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"clustercerts/internal/encryption"
	"clustercerts/internal/inventory"
	jobs "clustercerts/internal/job"
	"clustercerts/internal/pki"
	"clustercerts/internal/state"
)

var errRekeyKilled = errors.New("the run was killed")

// vault is an imagined cluster that encrypts. Its API servers keep what they read at their start, and write all the time.
// After every single write and restart, each of them must read every value.
type vault struct {
	t      *testing.T
	random *rand.Rand
	hosts  []*vaultHost
	values []encryption.Holding
	vars   inventory.Kube
	now    time.Time
	// fuse is the number of steps after which the run is killed, or negative.
	fuse, steps, restarts, keys int
	scrubbed                    bool
}

type vaultHost struct {
	name         string
	file, loaded encryption.Shape
	// newer is what a survey goes by before Kubernetes 1.34.
	newer bool
	// isBroken is set by a test, and lasts until the next restart.
	isBroken bool
	ring     []pki.KeyID
	record   *EncryptionJob
}

func kubesprays(provider string, id pki.KeyID, resources ...string) encryption.Shape {
	return encryption.Shape{{Resources: resources, Keys: []encryption.Key{{Provider: provider, Name: "key", ID: id}, encryption.Plain}}}
}

func newVault(t *testing.T, seed uint64, servers int, file encryption.Shape) *vault {
	v := &vault{t: t, random: rand.New(rand.NewPCG(seed, 0)), fuse: -1, now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)}
	v.vars = inventory.Kube{ConfigDir: "/k", EncryptionResources: []string{"secrets"}, AllowOutage: servers == 1}
	v.vars.Groups = []string{"kube_control_plane"}
	for i := range servers {
		v.hosts = append(v.hosts, &vaultHost{name: fmt.Sprint("cp", i+1), file: file, loaded: file})
	}
	for i := range 12 {
		resource := []string{"secrets", "configmaps", "things.example.test"}[i%3]
		v.values = append(v.values, encryption.Holding{Resource: resource, Key: file.KeysOf(resource)[0], Count: 1})
	}
	return v
}

func (h *vaultHost) secrets() []pki.KeyID {
	ids := slices.Clone(h.ring)
	for _, key := range h.file.Keys() {
		if key.ID != "" && !slices.Contains(ids, key.ID) {
			ids = append(ids, key.ID)
		}
	}
	return ids
}

func (h *vaultHost) write(file encryption.Shape) {
	h.file, h.newer = file, h.newer || !file.Equal(h.file)
}

func (v *vault) reads(file encryption.Shape) bool {
	return !slices.ContainsFunc(v.values, func(h encryption.Holding) bool { return !slices.Contains(file.KeysOf(h.Resource), h.Key) })
}

func (v *vault) survey(h *vaultHost) Node {
	e := &Encryption{Path: "/k/ssl/" + EncryptionFile, Shape: h.file, Named: h.loaded != nil, Secrets: h.secrets(), Job: h.record}
	node := Node{Variables: v.vars, Observed: &Host{Encryption: e, Components: map[string]state.KubeProcess{}}}
	if node.Variables.Name = inventory.HostName(h.name); h.loaded == nil {
		return node
	}
	server := state.KubeProcess{PID: 7}
	if !v.reads(h.loaded) {
		server.Fault = "it fails the check informer-sync"
	}
	node.Observed.Components[APIServer], e.Unloaded, e.Stored = server, h.newer, &StoredValues{}
	for _, held := range v.values {
		if !slices.Contains(e.Secrets, held.Key.ID) {
			held.Key.ID = ""
		}
		if held.Key != encryption.Plain || h.file.Covers(held.Resource) || encryption.Covers(v.vars.EncryptionResources, held.Resource) {
			e.Stored.Holdings = append(e.Stored.Holdings, held)
		}
	}
	return node
}

func (v *vault) cluster() (c Cluster) {
	for _, h := range v.hosts {
		c.Nodes = append(c.Nodes, v.survey(h))
	}
	v.now = v.now.Add(time.Minute)
	c.Controller = v.now
	return c
}

func (v *vault) host(name string) *vaultHost {
	return v.hosts[slices.IndexFunc(v.hosts, func(h *vaultHost) bool { return h.name == name })]
}

// step has each API server write, and holds the promise.
func (v *vault) step(what string) error {
	serving := slices.DeleteFunc(slices.Clone(v.hosts), func(h *vaultHost) bool { return h.loaded == nil || h.isBroken })
	for _, h := range serving {
		written := &v.values[v.random.IntN(len(v.values)/2)]
		written.Key = h.loaded.KeysOf(written.Resource)[0]
		for _, other := range serving {
			require.True(v.t, v.reads(other.loaded), "after %s, %s cannot read %v with %v", what, other.name, v.values, other.loaded)
		}
	}
	if v.steps, v.fuse = v.steps+1, v.fuse-1; v.fuse == 0 {
		return errRekeyKilled
	}
	return nil
}

func (v *vault) restart(h *vaultHost) {
	h.loaded, h.newer, h.isBroken, v.restarts = h.file, false, false, v.restarts+1
}

func (v *vault) run(goal Goal) (Round, error) {
	if goal.Name == "" {
		goal.Name = jobs.Encrypt
	}
	for {
		round, err := NextFor(v.cluster(), goal)
		if err == nil {
			err = v.play(round)
		}
		if err != nil || !round.Again {
			return round, err
		}
		goal = goal.After(round.Phase)
	}
}

func (v *vault) play(round Round) error {
	for _, i := range v.random.Perm(len(v.hosts)) {
		for _, change := range round.Work[v.hosts[i].name].Changes {
			if err := v.apply(v.hosts[i], change); err != nil {
				return err
			}
		}
	}
	for _, turn := range round.Turns {
		require.Empty(v.t, v.survey(v.host(turn.Host)).Observed.Encryption.Unreadable(), "the restart would be refused")
		v.restart(v.host(turn.Host))
		if err := v.step("the restart on " + turn.Host); err != nil {
			return err
		}
	}
	return nil
}

func (v *vault) apply(h *vaultHost, change Change) (err error) {
	order := *change.Encryption
	require.NoError(v.t, order.Saw.Check(change.Path, v.survey(h).Observed.Encryption.Precondition()))
	switch change.Does {
	case RewriteValues:
		for i := 0; i < len(v.values) && err == nil; i++ {
			if v.values[i].Key = h.loaded.KeysOf(v.values[i].Resource)[0]; i%6 == 5 {
				err = v.step("some of the rewrite")
			}
		}
		return err
	case ScrubEtcd:
		v.scrubbed = true
		return v.step("the scrub")
	}
	if order.Needs != nil {
		require.Subset(v.t, v.host(order.From).secrets(), order.Needs)
	}
	if h.ring = append(h.secrets(), order.Needs...); order.Job != nil {
		record := *order.Job
		if record.To.ID == "" {
			v.keys++
			record.To.ID, v.scrubbed = pki.KeyID(fmt.Sprint("new", v.keys)), false
			h.ring = append(h.ring, record.To.ID)
		}
		if err = v.step("the keyring"); err != nil {
			return err
		}
		h.record = &record
		err = v.step("the record")
	}
	if err != nil || order.Shape == nil {
		return err
	}
	h.write(order.Shape)
	require.ElementsMatch(v.t, h.ring, h.secrets(), "%s lacks a secret of its file", h.name)
	return v.step("the file on " + h.name)
}

// stockKubespray keeps the first key of one host's file, and writes it to all under its one name. It restarts nothing.
func (v *vault) stockKubespray() {
	if first := v.hosts[v.random.IntN(len(v.hosts))].file[0].Keys[0]; first != encryption.Plain {
		for _, h := range v.hosts {
			h.write(kubesprays(first.Provider, first.ID, v.vars.EncryptionResources...))
		}
	}
}

// linkedKubespray adds a control plane that has a stale key from the controller, and starts its API server.
func (v *vault) linkedKubespray() {
	joiner := &vaultHost{name: fmt.Sprint("cp", len(v.hosts)+1), file: kubesprays("secretbox", "stale", "secrets")}
	if len(v.hosts) < 4 {
		v.hosts = append(v.hosts, joiner)
	}
	_, err := v.run(Goal{Name: "seed"})
	require.NoError(v.t, err)
	joiner.loaded, joiner.newer = joiner.file, false
}

// timer restarts an API server for some other reason, unless the guard says no.
func (v *vault) timer() {
	if h := v.hosts[v.random.IntN(len(v.hosts))]; v.survey(h).Observed.Encryption.Hazards(len(v.hosts) == 1) == nil {
		v.restart(h)
	}
}

func (v *vault) requireSettled(want encryption.Shape) {
	for _, h := range v.hosts {
		require.Equal(v.t, want, h.file, h.name)
		require.Equal(v.t, want, h.loaded, h.name)
	}
	steps := v.steps
	_, err := v.run(Goal{Until: "finish"})
	require.NoError(v.t, err)
	require.Equal(v.t, steps, v.steps, "a finished job does something")
}

func (v *vault) requireRotated(provider string) {
	want := kubesprays(provider, v.hosts[0].file[0].Keys[0].ID, v.vars.EncryptionResources...)
	require.Contains(v.t, want[0].Keys[0].ID, "new")
	v.requireSettled(want)
	for _, held := range v.values {
		require.True(v.t, want.Writes(held), held)
	}
	require.True(v.t, v.scrubbed)
}
