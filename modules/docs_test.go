package main

import (
	"fmt"
	"strings"
	"testing"

	"clustercerts/internal/finding"
)

const reasonsIntro = `<!-- Generated from internal/finding by "make generate". -->
# Reason codes

A code appears in a result's ` + "`reasons`" + `, in a warning, in a failure's ` + "`refusal`" + ` and in [the audit](audit.md).
Codes are stable; the sentences beside them are not. The severity is the audit's.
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
