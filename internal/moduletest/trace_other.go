//go:build !amd64

package moduletest

import (
	"testing"

	"clustercerts/internal/ansible"
)

const canTrace = false

func trace(*testing.T, ansible.Module, Args, Fault, int) (Reply, []string) { return Reply{}, nil }
