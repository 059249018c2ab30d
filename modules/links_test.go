package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	markdownLink = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	codeBlock    = regexp.MustCompile("(?s)```.*?```")
	heading      = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInAnchor  = regexp.MustCompile(`[^\w -]`)
)

func manualPages(t *testing.T) []string {
	top, err := filepath.Glob("../docs/*.md")
	require.NoError(t, err)
	grouped, err := filepath.Glob("../docs/*/*.md")
	require.NoError(t, err)
	require.NotEmpty(t, grouped)
	return append(top, grouped...)
}

func prose(t *testing.T, page string) string {
	text, err := os.ReadFile(page)
	require.NoError(t, err)
	return codeBlock.ReplaceAllString(string(text), "")
}

// anchors names a page's headings as GitHub does.
func anchors(t *testing.T, page string) (names []string) {
	for _, found := range heading.FindAllStringSubmatch(prose(t, page), -1) {
		names = append(names, strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(found[1]), ""), " ", "-"))
	}
	return names
}

func TestEveryLinkOfTheManualLeadsSomewhere(t *testing.T) {
	for _, page := range append(manualPages(t), "../README.md", "../CHANGELOG.md") {
		for _, link := range markdownLink.FindAllStringSubmatch(prose(t, page), -1) {
			target, anchor := page, link[2]
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			if assert.FileExists(t, target, "a link in %s", page) && anchor != "" {
				assert.Contains(t, anchors(t, target), anchor, "a link from %s to %s", page, target)
			}
		}
	}
}

func TestTheReadmeListsEveryPageOfTheManual(t *testing.T) {
	var listed []string
	for _, link := range markdownLink.FindAllStringSubmatch(prose(t, "../README.md"), -1) {
		listed = append(listed, "../"+link[1])
	}
	for _, page := range manualPages(t) {
		assert.Contains(t, listed, page, "README.md must link to it")
	}
}
