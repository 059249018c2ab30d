package purge

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "clustercerts/internal/moduletest"
	"clustercerts/internal/report/history"
)

// test/kube/test_live_purge.py purges what real runs have left. These are the odd cases.
func newHost(t *testing.T) (h Host, root string) {
	root = resolved(t.TempDir())
	Shell(t, root, "mkdir -p etcd/.clustercerts-backup kube kubelet bin/etcd-scripts bin/kubernetes-scripts")
	return Host{
		BinDir: root + "/bin", BackupPrefix: root + "/backups", EtcdDir: root + "/etcd", KubeDir: root + "/kube",
		Dirs: []string{root + "/kubelet"},
	}, root
}

// purge returns the files and links that are left.
func purge(t *testing.T, h Host, root string) []string {
	for pass := range 2 {
		items, err := h.Items()
		require.NoError(t, err)
		for _, item := range items {
			if item.Stays == "" {
				require.Zero(t, pass, "%s is left for a second run", item)
				require.NoError(t, item.Delete())
			}
		}
	}
	return strings.Fields(Shell(t, root, "find * ! -type d | LC_ALL=C sort"))
}

func TestOnlyOurNamesGoWhereverTheHistoryLeads(t *testing.T) {
	h, root := newHost(t)
	Shell(t, root, `mkdir -p backups disk elsewhere/.clustercerts-backup; ln -s ../disk backups/clustercerts-snapshots
		touch disk/etcd-events@20300101T000000.000Z.db disk/mine.db elsewhere/ca.crt elsewhere/.clustercerts-backup/ca.crt@2030
		touch etcd/.clustercerts-tmp-X etcd/.clustercerts-backup/notes bin/etcd-scripts/clustercerts-wrapper.sh
		touch bin/etcd-scripts/.clustercerts.AbC123 bin/etcd-scripts/clustercerts-`+strings.Repeat("0", 64))
	Write(t, history.Path(h.BinDir), []byte(`{"action": "replaced", "what": "`+root+`/elsewhere/ca.crt"}
		{"action": "restarted", "what": "etcd"}`))

	assert.Equal(t, []string{
		"backups/clustercerts-snapshots", "bin/etcd-scripts/clustercerts-wrapper.sh", "disk/mine.db", "elsewhere/ca.crt",
		"etcd/.clustercerts-backup/notes",
	}, purge(t, h, root))
}

func TestWhatALaterRunNeedsStaysUnlessTold(t *testing.T) {
	h, root := newHost(t)
	ca := NewCA()
	whole, interrupted := ca.Leaf("admin"), ca.Leaf("member")
	whole.Save(t, h.EtcdDir, "admin")
	for name, content := range map[string][]byte{
		"ca.pem": ca.PEM(), ".clustercerts-backup/ca-key.pem@1": ca.KeyPEM(), ".clustercerts-backup/admin-key.pem@1": whole.KeyPEM(),
		"member.pem": interrupted.PEM(), ".clustercerts-staged-member-key.pem": interrupted.KeyPEM(),
		".clustercerts-staged-node-key.pem": ca.Leaf("node").KeyPEM(),
	} {
		Write(t, h.EtcdDir+"/"+name, content)
	}
	Shell(t, root, "touch etcd/ca-retired.txt; cd kube; touch ca-retired.txt rotate-all.json encryption-keys.txt encryption.json ca-cross.crt")
	inUse := []string{
		"etcd/.clustercerts-staged-member-key.pem", "etcd/admin-key.pem", "etcd/admin.pem", "etcd/ca.pem", "etcd/member.pem", "kube/ca-cross.crt",
	}

	assert.ElementsMatch(t, append([]string{
		"etcd/.clustercerts-backup/ca-key.pem@1", "etcd/.clustercerts-staged-node-key.pem", "etcd/ca-retired.txt",
		"kube/ca-retired.txt", "kube/rotate-all.json", "kube/encryption-keys.txt", "kube/encryption.json",
	}, inUse...), purge(t, h, root))
	h.All = true
	assert.Equal(t, inUse, purge(t, h, root))
}

func TestTheKubeletsFileGoesOnlyOnceTheKubeletHasAnother(t *testing.T) {
	const ours = "kubelet-client-clustercerts.pem"
	for _, c := range []struct {
		link, named string
		stays       bool
	}{{ours, "", true}, {"lost.pem", "", true}, {"newer.pem", ours, true}, {"newer.pem", "kubelet-client-current.pem", false}} {
		h, root := newHost(t)
		h.All, h.InUse = true, []string{root + "/kubelet/" + c.named}
		Shell(t, root+"/kubelet", "touch newer.pem "+ours+"; ln -s "+c.link+" kubelet-client-current.pem")
		assert.Equal(t, c.stays, strings.Contains(strings.Join(purge(t, h, root), " "), ours), c)
	}
}

func TestEveryKindOfRotationIsSeen(t *testing.T) {
	for _, c := range []struct{ file, content, playbook string }{
		{"etcd/ca-next.pem", "", "rotate_etcd_ca.yml"},
		{"etcd/ca-retiring.pem", "", "rotate_etcd_ca.yml"},
		{"kube/rotation.json", "{}", "rotate_kube_ca.yml"},
		{"kube/encryption.json", "{}", "rotate_encryption_key.yml"},
		{"kube/encryption.json", `{"ended": "2030-01-01T00:00:00Z"}`, ""},
		{"kube/rotate-all.json", "{}", ""},
	} {
		h, root := newHost(t)
		Write(t, root+"/"+c.file, []byte(c.content))
		playbooks, err := h.OpenJob()
		require.NoError(t, err)
		first, _, _ := strings.Cut(playbooks, " ")
		assert.Equal(t, c.playbook, first, c.file)
	}
}
