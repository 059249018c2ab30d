package main

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"clustercerts/internal/audit"
	"clustercerts/internal/moduletest"
)

func TestReportCommandLine(t *testing.T) {
	first := string(moduletest.Read(t, "../internal/audit/testdata/a3cecbc.json"))
	second := string(moduletest.Read(t, "../internal/audit/testdata/f123b73.json"))
	named := func(report string) string { return strings.Replace(report, "{", `{"cluster": "prod",`, 1) }
	t.Chdir(t.TempDir())
	for name, text := range map[string]string{
		"east/cert-audit/report.json": first, "env=west.json": "\ufeff" + second,
		"prod/report.json": named(first), "report.json": named(first), "other.json": named(second),
		"cut.json": first[:500], "empty.json": "", "report.html": "<!doctype html>", "result.json": `{"version": 1, "status": "changed"}`,
		"later.json": `{"version": 2, "hosts": {}}`, "edited.json": strings.Replace(first, `"files"`, `"dropped"`, 1),
	} {
		moduletest.Write(t, "./"+name, []byte(text))
	}

	for args, want := range map[string][]string{
		"east/cert-audit/report.json env=west.json": {"east", "env=west"},
		"prod/report.json report.json":              {"prod"},
		"report.json test=other.json":               {"prod", "test"},
	} {
		var stdout strings.Builder
		require.NoError(t, runReport(strings.Fields("--stale-after 7d "+args+" --format json"), &stdout), args)
		var overview audit.Overview
		require.NoError(t, json.Unmarshal([]byte(stdout.String()), &overview))
		var names []string
		for _, standing := range overview.Clusters {
			names = append(names, standing.Report.Cluster)
		}
		assert.ElementsMatch(t, want, names)
	}

	for args, says := range map[string]string{
		"":                            "at least one",
		"--format xml report.json":    "html, json or prom",
		"--stale-after 2 report.json": "not a length of time",
		"report.json other.json":      `report.json and other.json are both audits of "prod"`,
		"report.json absent.json":     "absent.json: no such file",
		"prod":                        "is a directory",
		"cut.json":                    "cut.json: it is not an audit's JSON",
		"empty.json":                  "not an audit's JSON",
		"report.html":                 "not an audit's JSON",
		"result.json":                 "not the audit of one cluster",
		"later.json":                  "update clustercerts",
		"edited.json":                 "incomplete",
	} {
		var stdout strings.Builder
		require.ErrorContains(t, runReport(strings.Fields(args), &stdout), says, args)
		assert.Empty(t, stdout.String())
	}
}
