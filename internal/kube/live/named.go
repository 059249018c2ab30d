package live

import (
	"cmp"
	"path"
	"slices"
	"strings"

	kubeplan "clustercerts/internal/kube/plan"
)

// Named lists the host's files that the component is started with. What they hold is left to the caller.
func (c Component) Named() []kubeplan.Named {
	args, pod := c.Args(), c.Pod()
	var all []kubeplan.Named
	switch c.Name {
	case kubeplan.Kubelet:
		args, all = append([]string{"--client-ca-file", c.KubeletSettings().ClientCAFile}, args...), c.lostSettings()
		for _, file := range dropIns(args) {
			_, problem := readSettings(file)
			all = append(all, kubeplan.Named{Component: c.Name, Option: "config-dir", Path: file, Problem: problem})
		}
	case kubeplan.Scheduler:
		file, _ := pod.OnHost(Flag(args, "config"))
		config, _ := readSettings(file)
		args = append(slices.Clone(args), "--kubeconfig", cmp.Or(config.Connection.Kubeconfig, Flag(args, "kubeconfig")))
	}
	for _, flag := range kubeplan.Flags[c.Name] {
		values := []string{Flag(args, flag.Name)}
		if flag.Name == kubeplan.SNIFlag || flag.Part == kubeplan.AdmitsTokens {
			values = flagValues(args, flag.Name)
		}
		for _, file := range values {
			key := Flag(args, flag.KeyName)
			if flag.Name == kubeplan.SNIFlag {
				pair, _, _ := strings.Cut(file, ":")
				file, key, _ = strings.Cut(pair, ",")
			}
			n := kubeplan.Named{Component: c.Name, Option: flag.Name}
			if n.Path, n.Pinned = pod.OnHost(file); !path.IsAbs(n.Path) {
				continue
			}
			if n.KeyPath, _ = pod.OnHost(key); flag.Part == kubeplan.Configures {
				_, n.Problem = readSettings(n.Path)
			}
			all = append(all, n)
		}
	}
	if c.Name == kubeplan.APIServer {
		all = append(all, webhooks(pod, args)...)
	}
	return all
}
