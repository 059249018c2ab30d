package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
)

const variablesIntro = `<!-- Generated from roles/*/meta/argument_specs.yml by "make generate". -->
# Variables

Set them in the inventory, [as you would Kubespray's](inventory.md), or with ` + "`-e`" + ` for one run. A switch is false by default.
`

var (
	ourVariable = regexp.MustCompile(`^(etcd_certs|kube_certs|cert_audit|certs|renew_timer)_`)
	// notSettings are read by a survey, but set by Ansible, the plugin or our roles.
	notSettings = regexp.MustCompile(`^(ansible_|inventory_hostname$|group_names$|groups$)|_is_set$|_before_kubespray$`)
	ansibleCode = regexp.MustCompile(`\b[CVO]\((.*?)\)`)
)

// A role's argument spec declares its variables, for ansible-doc, for the check of misspelt names, and for this page.
func TestGeneratedVariablesAreCurrent(t *testing.T) {
	specs, err := filepath.Glob("../roles/*/meta/argument_specs.yml")
	require.NoError(t, err)
	page, declared := variablesIntro, []string{}
	for _, spec := range specs {
		if names, rows := variablesOf(t, spec); len(names) > 0 {
			role := filepath.Base(filepath.Dir(filepath.Dir(spec)))
			page += fmt.Sprintf("\n## Role `%s`\n\n| Variable | Meaning |\n|---|---|\n%s", role, rows)
			declared = append(declared, names...)
		}
	}
	var theirs []string
	for _, name := range surveyedVariables() {
		if !slices.Contains(declared, name) && !notSettings.MatchString(name) {
			assert.NotRegexp(t, ourVariable, name, "describe it in its role's meta/argument_specs.yml")
			theirs = append(theirs, name)
		}
	}
	page += "\n## Kubespray's\n\nThese are read, with Kubespray's meanings and defaults:\n`" + strings.Join(theirs, "`, `") + "`.\n"
	expectFile(t, "docs/variables.md", page)
}

func surveyedVariables() (names []string) {
	for _, module := range modules {
		if field, ok := module.Args.FieldByName("Inventory"); ok {
			names = append(names, variableNames(field.Type)...)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func variablesOf(t *testing.T, path string) (names []string, rows string) {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	var file struct {
		Specs struct{ Main struct{ Options yaml.Node } } `yaml:"argument_specs"` // A node keeps the file's order.
	}
	require.NoError(t, yaml.Unmarshal(text, &file), path)
	for pair := range slices.Chunk(file.Specs.Main.Options.Content, 2) {
		var option struct {
			Description any
			Choices     []string
		}
		require.NoError(t, pair[1].Decode(&option), path)
		require.NotEmpty(t, option.Description, "%s needs a description", pair[0].Value)
		names = append(names, pair[0].Value)
		rows += fmt.Sprintf("| `%s` | %s |\n", pair[0].Value, meaning(option.Description, option.Choices))
	}
	return names, rows
}

func meaning(description any, choices []string) string {
	text := fmt.Sprint(description)
	if paragraphs, ok := description.([]any); ok {
		text = ""
		for _, paragraph := range paragraphs {
			text += fmt.Sprint(paragraph, " ")
		}
	}
	text = strings.NewReplacer(" False by default.", "", "|", `\|`).Replace(ansibleCode.ReplaceAllString(strings.TrimSpace(text), "`$1`"))
	if slices.ContainsFunc(choices, func(choice string) bool { return !strings.Contains(text, "`"+choice+"`") }) {
		text += " Choices: `" + strings.Join(choices, "`, `") + "`."
	}
	return text
}
