package encryption

import (
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"

	"clustercerts/internal/lenient"
)

// ErrDamaged says no more, since a parser's own error might quote a key.
var ErrDamaged = errors.New("it is no whole EncryptionConfiguration, or a key in it is damaged")

type provider struct {
	Name string
	Keys []struct{ Name, Secret string }
}

// Parse reads an EncryptionConfiguration.
func Parse(data []byte) (Shape, Keyring, error) {
	var file struct {
		Resources []struct {
			Resources []string
			Providers []map[string]*provider
		}
	}
	if lenient.Decode(data, &file) != nil || len(file.Resources) == 0 {
		return nil, nil, ErrDamaged
	}
	var shape Shape
	ring := Keyring{}
	for _, entry := range file.Resources {
		group := Group{Resources: entry.Resources}
		for _, named := range entry.Providers {
			for name, of := range named {
				keys, whole := ring.take(name, of)
				if group.Keys = Joined(group.Keys, keys...); !whole {
					return nil, nil, ErrDamaged
				}
			}
		}
		if shape = append(shape, group); len(group.Keys) == 0 || len(group.Resources) == 0 {
			return nil, nil, ErrDamaged
		}
	}
	return shape, ring, nil
}

func (r Keyring) take(name string, of *provider) (keys []Key, whole bool) {
	switch {
	case of == nil:
		return nil, true
	case name == Plain.Provider:
		return []Key{Plain}, true
	case name == KMS:
		return []Key{{Provider: KMS, Name: of.Name}}, true
	}
	for _, key := range of.Keys {
		secret, err := base64.StdEncoding.DecodeString(key.Secret)
		if size := len(secret); err != nil || size != 32 && (name == Secretbox || size != 16 && size != 24) {
			return nil, false
		}
		keys = append(keys, Key{Provider: name, Name: key.Name, ID: r.Add(secret)})
	}
	return keys, len(keys) > 0
}

// Render writes the file. With one key and Plain it has the bytes of Kubespray's template, which then changes nothing.
func (s Shape) Render(ring Keyring) ([]byte, error) {
	text := []byte("apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\nresources:\n")
	for _, group := range s {
		text = append(text, "  - resources:\n"...)
		for _, resource := range group.Resources {
			text = fmt.Appendf(text, "    - %s\n", scalar(resource))
		}
		text = append(text, "\n    providers:\n"...)
		for _, key := range group.Keys {
			switch secret := ring[key.ID]; {
			case key == Plain:
				text = append(text, "    - identity: {}\n"...)
			case secret == nil:
				return nil, fmt.Errorf("this host does not have %s\nhint: run again", key)
			default:
				text = fmt.Appendf(text, "    - %s:\n        keys:\n        - name: %s\n          secret: %s\n",
					key.Provider, scalar(key.Name), base64.StdEncoding.EncodeToString(secret))
			}
		}
	}
	return text, nil
}

func scalar(text string) string {
	quoted, _ := yaml.Marshal(text)
	return strings.TrimSuffix(string(quoted), "\n")
}
