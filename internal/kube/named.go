package kube

import (
	"path"
	"strings"

	"go.yaml.in/yaml/v3"

	"clustercerts/internal/kubepki"
)

// Named lists the host's files that the component is started with. What they hold is left to the caller.
func (c Component) Named() []kubepki.Named {
	args, pod := c.Args(), c.Pod()
	if c.Name == kubepki.Kubelet {
		args = append([]string{"--client-ca-file", c.KubeletSettings().ClientCAFile}, args...)
	}
	var all []kubepki.Named
	for _, flag := range kubepki.Flags[c.Name] {
		values := []string{Flag(args, flag.Name)}
		if flag.Name == kubepki.SNIFlag || flag.Part == kubepki.AdmitsTokens {
			values = flagValues(args, flag.Name)
		}
		for _, file := range values {
			key := Flag(args, flag.KeyName)
			if flag.Name == kubepki.SNIFlag {
				pair, _, _ := strings.Cut(file, ":")
				file, key, _ = strings.Cut(pair, ",")
			}
			n := kubepki.Named{Component: c.Name, Option: flag.Name}
			if n.Path, n.Pinned = pod.OnHost(file); !path.IsAbs(n.Path) {
				continue
			}
			if n.KeyPath, _ = pod.OnHost(key); flag.Part == kubepki.Configures {
				n.Problem = whyNotWhole(n.Path)
			}
			all = append(all, n)
		}
	}
	return all
}

func whyNotWhole(file string) string {
	var fields map[string]any
	switch data := read(file); {
	case !exists(file):
		return "it does not exist"
	case yaml.Unmarshal(data, &fields) != nil:
		return "it is not valid YAML" // The error might quote a key.
	case len(fields) == 0:
		return "it is empty"
	default:
		return ""
	}
}
