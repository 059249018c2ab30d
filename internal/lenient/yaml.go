// Package lenient reads YAML as Kubernetes' programs do.
package lenient

import (
	"slices"

	"go.yaml.in/yaml/v3"
)

// Decode lets the later of two entries with one key count.
func Decode(data []byte, into any) error {
	var document yaml.Node
	if err := yaml.Unmarshal(data, &document); err != nil {
		return err
	}
	dropRepeats(&document)
	return document.Decode(into)
}

func dropRepeats(node *yaml.Node) {
	seen := map[string]bool{}
	for i := len(node.Content) - 2; node.Kind == yaml.MappingNode && i >= 0; i -= 2 {
		key := node.Content[i].Value
		if seen[key] {
			node.Content = slices.Delete(node.Content, i, i+2)
		}
		seen[key] = true
	}
	for _, child := range node.Content {
		dropRepeats(child)
	}
}
