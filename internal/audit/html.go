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
)

// HTML is one file that loads nothing else. The JSON encoder escapes < and &, the script
// sets only textContent, and the page's policy would run no other script if either failed.
func (r Report) HTML() string {
	digest := sha256.Sum256([]byte(pageJS))
	return strings.NewReplacer(
		"@DIGEST@", base64.StdEncoding.EncodeToString(digest[:]), "@STYLE@", pageCSS, "@SCRIPT@", pageJS,
		"@SUMMARY@", html.EscapeString(strings.Join(r.Summary(), "\n")),
		"@DATA@", encode(map[string]any{"report": r, "groups": r.groups(), "totals": r.totals()}, ""),
	).Replace(pageHTML)
}
