package main

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/finding"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/rules"
)

const reasonsIntro = `<!-- Generated from internal/finding by "make generate". -->
# Reason codes

A code appears in a result's ` + "`reasons`" + `, in a warning, in a failure's ` + "`refusal`" + ` and in [the audit](tasks/audit.md).
Codes are stable. The severity is the audit's.
`

func TestGeneratedReasonsAreCurrent(t *testing.T) {
	var page strings.Builder
	page.WriteString(reasonsIntro)
	for _, topic := range finding.Topics {
		fmt.Fprintf(&page, "\n## %s\n\n| Code | Severity | Meaning | What to do |\n|---|---|---|---|\n", topic.Title)
		for _, reason := range topic.Reasons {
			fmt.Fprintf(&page, "| `%s` | %s | %s | %s |\n", reason.Code, reason.Severity, reason.Meaning, reason.WayOut)
		}
	}
	expectFile(t, "docs/reasons.md", page.String())
}

func TestGeneratedFileTablesAreCurrent(t *testing.T) {
	text, err := os.ReadFile("../docs/files.md")
	require.NoError(t, err)
	page := string(text)
	for name, table := range map[string]string{"etcd/plan": etcdTable(), "kube/plan": kubeTable()} {
		marker := "<!-- Generated from internal/" + name + "/table.go -->\n"
		before, rest, found := strings.Cut(page, marker)
		require.True(t, found, marker)
		_, after, _ := strings.Cut(rest, "\n\n")
		page = before + marker + table + "\n" + after
	}
	expectFile(t, "docs/files.md", page)
}

func etcdTable() string {
	table := "| File | On | Purpose | Users | Needs a restart |\n|---|---|---|---|---|\n"
	for _, row := range etcdplan.Credentials {
		table += fmt.Sprintf("| `%s` | %s | %s | %s | %s |\n",
			etcdplan.Kind(row.Name).CertName("H"), row.On, row.Purpose, row.Users, restartOf(row.Credential))
	}
	return table
}

func kubeTable() string {
	table := "| File | CA | Purpose | Users | Needs a restart |\n|---|---|---|---|---|\n"
	for _, row := range kubeplan.Kinds {
		file := row.Name
		if row.Form == rules.PairOfFiles {
			file += ".crt"
		}
		table += fmt.Sprintf("| `%s` | `%s.crt` | %s | %s | %s |\n", file, row.CA, row.Purpose, row.Users, restartOf(rules.Credential(row)))
	}
	return table
}

func restartOf(credential rules.Credential) string {
	if credential.Component == "" || credential.Live {
		return "No"
	}
	return "Yes"
}
