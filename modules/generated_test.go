package main

import (
	"bytes"
	"encoding"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"clustercerts/internal/ansible"
)

var update = flag.Bool("update", false, "rewrite the generated files")

const stale = "%s is stale: run `make generate`"

// Args and Result are the single source of ansible-doc's pages and of the variables that the plugin reads.
func TestGeneratedFilesAreCurrent(t *testing.T) {
	surveyed := map[string][]string{}
	for _, module := range modules {
		expectLink(t, "plugins/action/"+module.Name+".py", "clustercerts.py")
		if field, ok := module.Args.FieldByName("Inventory"); ok {
			surveyed[strings.TrimSpace(module.Name+" "+module.Of)] = variableNames(field.Type)
		}
		if module.Summary == "" {
			continue
		}
		doc, returns := documentation(t, module), options(t, module.Result, true)
		expectFile(t, "plugins/modules/"+module.Name+".py", fmt.Sprintf(
			"# Generated from the Go structs by `make generate`. The module itself is in the binary.\n\n"+
				"DOCUMENTATION = r\"\"\"\n%s\"\"\"\n\nEXAMPLES = r\"\"\"\n%s\"\"\"\n\nRETURN = r\"\"\"\n%s\"\"\"\n",
			toYAML(t, doc), module.Examples, toYAML(t, returns)))
	}
	encoded, err := json.MarshalIndent(surveyed, "", "  ")
	require.NoError(t, err)
	expectFile(t, "plugins/plugin_utils/surveyed_variables.json", string(encoded)+"\n")
}

func variableNames(inventory reflect.Type) []string {
	parts := []reflect.Type{inventory}
	if joined, ok := reflect.Zero(inventory).Interface().(interface{ Parts() []reflect.Type }); ok {
		parts = joined.Parts()
	}
	var names []string
	for _, part := range parts {
		for _, variable := range ansible.Options(part) {
			if name := ansible.OptionName(variable); !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	return names
}

func documentation(t *testing.T, module ansible.Module) map[string]any {
	full := func(description string) map[string]string {
		return map[string]string{"support": "full", "description": description}
	}
	diff := map[string]string{"support": "none", "description": "Shows nothing under --diff."}
	if module.Diff != "" {
		diff = full(module.Diff)
	}
	return map[string]any{
		"module": module.Name, "short_description": module.Summary, "description": module.Description,
		"author": "The clustercerts authors", "options": options(t, module.Args, false),
		"attributes": map[string]any{
			"check_mode": full("Predicts its changes and makes none."),
			"diff_mode":  diff,
		},
	}
}

func options(t *testing.T, fields reflect.Type, returned bool) map[string]any {
	all := map[string]any{}
	for _, field := range ansible.Options(fields) {
		name := ansible.OptionName(field)
		require.NotEmpty(t, field.Tag.Get("doc"), "%s.%s needs a doc tag", fields, field.Name)
		kind, inner := ansibleType(field.Type)
		option := map[string]any{"description": field.Tag.Get("doc"), "type": kind}
		if kind == "list" {
			option["elements"], inner = ansibleType(inner)
		}
		if inner != nil && inner.Kind() == reflect.Struct {
			option[map[bool]string{false: "suboptions", true: "contains"}[returned]] = options(t, inner, returned)
		}
		if returned {
			option["returned"] = map[bool]string{false: "always", true: "when there is one"}[strings.Contains(field.Tag.Get("json"), ",omit")]
		} else {
			describeRules(t, field, option)
		}
		all[name] = option
	}
	return all
}

func describeRules(t *testing.T, field reflect.StructField, option map[string]any) {
	if text := field.Tag.Get("default"); text != "" {
		var value any = text
		if option["type"] == "list" {
			value = strings.Split(text, ",")
		} else if option["type"] != "str" {
			require.NoError(t, yaml.Unmarshal([]byte(text), &value))
		}
		option["default"] = value
	}
	rules := strings.Split(field.Tag.Get("validate"), ",")
	if slices.Contains(rules, "required") && option["default"] == nil {
		option["required"] = true
	}
	for _, rule := range rules {
		if choices, found := strings.CutPrefix(rule, "oneof="); found {
			option["choices"] = strings.Fields(choices)
		}
	}
}

func ansibleType(t reflect.Type) (kind string, inner reflect.Type) {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	switch {
	case reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]()), t.Kind() == reflect.String:
		return "str", nil
	case t.Kind() == reflect.Bool:
		return "bool", nil
	case t.Kind() == reflect.Slice:
		return "list", t.Elem()
	case t.Kind() == reflect.Struct:
		return "dict", t
	case t.Kind() == reflect.Map:
		return "dict", nil
	case t.Kind() == reflect.Interface:
		return "raw", nil
	default:
		return "int", nil
	}
}

func toYAML(t *testing.T, value any) string {
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	require.NoError(t, encoder.Encode(value))
	return text.String()
}

func expectFile(t *testing.T, name, content string) {
	path := filepath.Join("..", name)
	if *update {
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		require.NoError(t, os.WriteFile(path, []byte(content), 0o644))
	}
	actual, _ := os.ReadFile(path)
	require.Equal(t, content, string(actual), stale, name)
}

func expectLink(t *testing.T, name, target string) {
	path := filepath.Join("..", name)
	if _, err := os.Lstat(path); err != nil && *update {
		require.NoError(t, os.Symlink(target, path))
	}
	actual, _ := os.Readlink(path)
	require.Equal(t, target, actual, stale, name)
}
