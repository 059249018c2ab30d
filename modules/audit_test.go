package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// test/audit runs the command on real nodes.
func TestAuditCommandLine(t *testing.T) {
	empty := t.TempDir()
	var nowhere []string
	for _, place := range []string{"etcd-env", "etcd-cert", "kube-config", "calico-cert", "cilium-cert"} {
		nowhere = append(nowhere, "--"+place+"-dir", empty)
	}
	for args, want := range map[string]struct {
		status int
		says   string
	}{
		"--help":             {0, "Exit status"},
		"--version":          {0, "clustercerts devel"},
		"--format xml":       {3, "table, json or prom"},
		"--renew-before 30":  {3, "--renew-before: \"30\" is not a length of time"},
		"--fromat json":      {3, "fromat"},
		"json":               {3, "unexpected argument"},
		"--renew-before=30d": {3, "neither etcd nor Kubernetes"},
	} {
		var stdout, stderr strings.Builder
		assert.Equal(t, want.status, runAudit(append(nowhere, strings.Fields(args)...), &stdout, &stderr), args)
		assert.Contains(t, map[bool]string{true: stdout.String(), false: stderr.String()}[want.status == 0], want.says)
	}
}
