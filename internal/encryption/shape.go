// Package encryption reads and writes the API server's file for encryption at rest, and opens what is stored under it.
// Only a Keyring holds secrets. Everything else names a key by its ID, and may leave the host.
package encryption

import (
	"cmp"
	"reflect"
	"slices"

	"clustercerts/internal/pki"
)

// The providers that are treated apart.
const (
	Secretbox = "secretbox"
	KMS       = "kms"
)

// KubesprayName is the one name that Kubespray gives a key.
const KubesprayName = "key"

// Key is one entry of the file. A stored value opens only under the provider and the name that wrote it.
type Key struct {
	Provider string
	Name     string `json:",omitempty"`
	// ID is "" for Plain, for KMS, and for a value that no known secret opens.
	ID pki.KeyID `json:",omitempty"`
}

// Plain stores a value as it is.
var Plain = Key{Provider: "identity"}

// IsLost reports the key of a value that no known secret opens.
func (k Key) IsLost() bool { return k.ID == "" && k != Plain && k.Provider != KMS }

func (k Key) String() string {
	switch {
	case k == Plain:
		return "no key"
	case k.IsLost():
		return "an unknown " + k.Provider + " key named " + k.Name
	default:
		return "the " + k.Provider + " key " + cmp.Or(k.Short(), "of a plugin") + " named " + k.Name
	}
}

// Short is enough of the ID to find the key in the keyring's file.
func (k Key) Short() string { return string(k.ID[:min(8, len(k.ID))]) }

// Group is some resources with their keys. The first key writes.
type Group struct {
	Resources []string
	Keys      []Key
}

// Covers reports whether the group is for the resource, which may be a wildcard too.
func (g Group) Covers(resource string) bool { return Covers(g.Resources, resource) }

// Shape is a file without its secrets.
type Shape []Group

// Equal goes by what the files mean, whatever their layout.
func (s Shape) Equal(other Shape) bool { return reflect.DeepEqual(s, other) }

func (s Shape) groupOf(resource string) int {
	return slices.IndexFunc(s, func(g Group) bool { return g.Covers(resource) })
}

// Covers reports whether any group is for the resource.
func (s Shape) Covers(resource string) bool { return s.groupOf(resource) >= 0 }

// KeysOf are those that an API server with this file uses for the resource.
func (s Shape) KeysOf(resource string) []Key {
	if i := s.groupOf(resource); i >= 0 {
		return s[i].Keys
	}
	return []Key{Plain}
}

// Keys lists every key once.
func (s Shape) Keys() (keys []Key) {
	for _, group := range s {
		keys = Joined(keys, group.Keys...)
	}
	return keys
}

// Joined is a new list, with those of more at its end that it lacks.
func Joined(keys []Key, more ...Key) []Key {
	keys = slices.Clone(keys)
	for _, key := range more {
		if !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	return keys
}

// Holding counts etcd's values of one resource under one key.
type Holding struct {
	Resource string
	Key      Key
	Count    int
	// Example is where one of them lies in etcd.
	Example string
}

// Opens reports whether an API server with this file can read the values.
func (s Shape) Opens(h Holding) bool { return slices.Contains(s.KeysOf(h.Resource), h.Key) }

// Writes reports whether it would store them as they are stored now.
func (s Shape) Writes(h Holding) bool { return s.KeysOf(h.Resource)[0] == h.Key }

// With adds what it takes to open these values, and changes no key that writes.
func (s Shape) With(stored []Holding) Shape {
	s = slices.Clone(s)
	for _, h := range stored {
		if s.Opens(h) || h.Key.IsLost() {
			continue
		}
		if !s.Covers(h.Resource) {
			s = append(s, Group{Resources: []string{h.Resource}, Keys: []Key{Plain}})
		}
		group := &s[s.groupOf(h.Resource)]
		group.Keys = Joined(group.Keys, h.Key)
	}
	return s
}
