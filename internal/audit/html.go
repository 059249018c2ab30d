package audit

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"html"
	"strings"
)

// The template packages would add megabytes to the binary, so the page builds itself from JSON.
var (
	//go:embed page/page.html
	pageHTML string
	//go:embed page/page.css
	pageCSS string
	//go:embed page/page.js
	pageJS string
	//go:embed page/overview.js
	overviewJS string
)

// HTML is the report for people.
func (r Report) HTML() string { return page(r.Summary(), nil, r) }

// page is one file that loads nothing else. The JSON encoder escapes < and &, the script
// sets only textContent, and the page's policy would run no other script if either failed.
func page(summary []string, overview any, reports ...Report) string {
	var clusters []any
	for _, r := range reports {
		clusters = append(clusters, map[string]any{"report": r, "groups": r.groups(), "totals": r.totals()})
	}
	script := pageJS + overviewJS
	digest := sha256.Sum256([]byte(script))
	return strings.NewReplacer(
		"@DIGEST@", base64.StdEncoding.EncodeToString(digest[:]), "@STYLE@", pageCSS, "@SCRIPT@", script,
		"@SUMMARY@", html.EscapeString(strings.Join(summary, "\n")),
		"@DATA@", encode(map[string]any{"clusters": clusters, "overview": overview}, ""),
	).Replace(pageHTML)
}
