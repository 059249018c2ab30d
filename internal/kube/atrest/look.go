// Package atrest looks at a control plane's encryption at rest, and carries out the changes that kubeplan orders for it.
// It reads etcd with the API server's own login. No secret leaves it, unless sealed for another control plane.
package atrest

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"clustercerts/internal/encryption"
	"clustercerts/internal/files/certstore"
	"clustercerts/internal/inventory"
	kubelive "clustercerts/internal/kube/live"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/state"
)

// Depth is how much a look may cost.
type Depth int

// Each depth includes those before it.
const (
	// Changed asks the API server, and then etcd, only about a file that is newer than the process.
	Changed Depth = iota
	// Unused also reports the file of a host whose API server has none, or that has no API server.
	Unused
	// Loaded always asks the API server, since a file that was moved into place has an old date.
	Loaded
	// Everything always reads etcd.
	Everything
)

// held is a host's files.
type held struct {
	kubeplan.Encryption
	ring     encryption.Keyring
	hash     string
	modified time.Time
}

func read(certDir, path string) (held, error) {
	data, info, err := certstore.Read(path)
	kept, _, ringErr := certstore.Read(filepath.Join(certDir, kubeplan.KeyringFile))
	record, _, recordErr := certstore.Read(filepath.Join(certDir, kubeplan.EncryptionRecordFile))
	h := held{Encryption: kubeplan.Encryption{Path: path}, ring: encryption.ReadKeyring(kept), hash: fmt.Sprintf("%x", sha256.Sum256(data))}
	if record != nil && (json.Unmarshal(record, &h.Job) != nil || h.Job == nil || !h.Job.IsWhole()) {
		recordErr = fmt.Errorf("%s is damaged\nhint: copy it from another control plane", filepath.Join(certDir, kubeplan.EncryptionRecordFile))
	}
	if info != nil {
		h.modified = info.ModTime()
	}
	var own encryption.Keyring
	h.Shape, own, _ = encryption.Parse(data)
	maps.Copy(h.ring, own)
	h.Secrets = slices.Sorted(maps.Keys(h.ring))
	return h, cmp.Or(err, ringErr, recordErr)
}

// Look returns nil for a host that does not encrypt. It counts the values of the wanted resources too, whatever the file says.
func Look(ctx context.Context, paths inventory.KubePaths, host kubeplan.Host, depth Depth, wanted ...string) (*kubeplan.Encryption, error) {
	path := filepath.Join(paths.CertDir, kubeplan.EncryptionFile)
	flag := slices.IndexFunc(host.Named, func(n kubeplan.Named) bool { return n.Option == "encryption-provider-config" })
	if flag >= 0 {
		path = host.Named[flag].Path
	} else if depth != Unused {
		return nil, nil
	}
	h, err := read(paths.CertDir, path)
	if h.Named = flag >= 0; err != nil || !h.Named {
		return &h.Encryption, err
	}
	server := kubelive.Component{Name: kubeplan.APIServer, Paths: paths}
	if process, running := server.Find(); running {
		h.Unloaded = h.Shape == nil || state.ChangedSince(h.modified, process.Started)
		if api, err := kubelive.LocalAPI(paths); err == nil && (h.Unloaded || depth >= Loaded) {
			if loaded := api.EncryptionHash(); loaded != "" {
				h.Unloaded = loaded != h.hash
			}
		}
	}
	if h.Unloaded || depth == Everything {
		h.Stored = h.count(ctx, storesOf(server), wanted)
	}
	return &h.Encryption, nil
}

func (h held) count(ctx context.Context, etcd stores, wanted []string) *kubeplan.StoredValues {
	var stored kubeplan.StoredValues
	if h.Job != nil {
		wanted = slices.Concat(wanted, h.Job.Resources)
	}
	matters := func(resource string) bool { return h.Shape.Covers(resource) || encryption.Covers(wanted, resource) }
	err := etcd.walk(ctx, h.ring, true, matters, func(v value) error {
		if v.Dir == serversDir {
			stored.Servers = append(stored.Servers, v.Name)
		}
		if !v.counts {
			return nil
		}
		i := slices.IndexFunc(stored.Holdings, func(h encryption.Holding) bool { return h.Resource == v.Resource && h.Key == v.key })
		if i < 0 {
			i, stored.Holdings = len(stored.Holdings), append(stored.Holdings, encryption.Holding{Resource: v.Resource, Key: v.key, Example: v.path})
		}
		stored.Holdings[i].Count++
		return nil
	})
	if err != nil {
		return &kubeplan.StoredValues{Problem: err.Error()}
	}
	return &stored
}
