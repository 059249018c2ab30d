package ansible_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"clustercerts/internal/ansible"
)

type item struct {
	Host string `json:"host" validate:"required"`
	Port int    `json:"port" default:"2379"`
}

type variables struct {
	Name string `json:"inventory_hostname"`
	Days int    `json:"days"`
}

type options struct {
	Force   bool                                `json:"force"`
	Size    int                                 `json:"key_size" default:"2048" validate:"min=1024"`
	Mode    string                              `json:"mode" default:"drift" off:"never" validate:"oneof=drift never"`
	Node    string                              `json:"node" off:"" blank:"own"`
	Dir     string                              `json:"dir" validate:"omitempty,abspath"`
	Names   []string                            `json:"names"`
	Items   []item                              `json:"items" validate:"dive"`
	Groups  map[string][]string                 `json:"groups"`
	Facts   map[string]any                      `json:"facts"`
	Secret  ansible.Verbatim                    `json:"secret"`
	Packed  *ansible.Packed[[]int]              `json:"packed"`
	Surveys []ansible.Survey[variables, string] `json:"surveys"`
}

type result struct {
	Found string `json:"found"`
}

type refusal struct{ error }

func (refusal) ReasonCode() string { return "why" }

func serve(t testing.TB, in io.Reader, run func(*ansible.Task, options) (result, error)) map[string]any {
	var out bytes.Buffer
	ok := ansible.Serve([]ansible.Module{ansible.Define(ansible.Doc{Name: "m"}, run)}, in, &out)
	var reply map[string]any
	require.NoError(t, json.Unmarshal(out.Bytes(), &reply))
	require.Equal(t, ok, reply["failed"] == nil)
	return reply
}

func task(fields string) io.Reader {
	return strings.NewReader(strings.TrimSuffix(`{"_ansible_module_name": "a.b.m",`+fields, ",") + "}")
}

func decode(t testing.TB, in io.Reader) (decoded options, message string) {
	message, _ = serve(t, in, func(_ *ansible.Task, args options) (result, error) {
		decoded = args
		return result{}, nil
	})["msg"].(string)
	return decoded, message
}

func TestValuesAsEachAnsibleReleaseDeliversThem(t *testing.T) {
	for clean, spellings := range map[string][]string{
		`"force": true`:    {`"force": "yes"`, `"force": "True"`, `"force": " on "`, `"force": 1`, `"force": "1"`},
		`"key_size": 4096`: {`"key_size": "4096"`, `"key_size": 4096.0`, `"key_size": "4096\n"`},
		``: {
			`"force": "false"`, `"force": "No"`, `"force": 0`, `"force": null`, `"key_size": ""`, `"mode": null`, `"mode": " "`,
			`"mode": "__omit_place_holder__1f"`, `"names": "[]"`, `"names": [null, ""]`, `"groups": ""`, `"packed": ""`, `"_ansible_future": {}`,
		},
		`"names": ["a", "b"]`: {
			`"names": "a,b"`, `"names": " a , b, "`, `"names": "['a', 'b']"`, `"names": "[\"a\", None, \"b\"]\n"`, `"names": "[a, b]"`,
			`"names": ["a", "__omit_place_holder__1f", "b"]`, `"names": [["a"], ["b"]]`, `"names": ["a,b"]`,
		},
		`"mode": "never"`:                        {`"mode": "Never"`, `"mode": " NEVER"`, `"mode": false`, `"mode": "no"`, `"mode": "Off"`},
		`"node": "own"`:                          {`"node": ""`, `"node": null`, `"node": false`},
		`"names": ["1"]`:                         {`"names": 1`, `"names": [1]`},
		`"items": [{"host": "a", "port": 2379}]`: {`"items": {"host": "a"}`, `"items": [{"host": "a", "port": "2379"}, null]`},
		`"secret": " a b"`:                       {`"secret": " a b\n"`},
		`"secret": "12345678901234567890123456"`: {`"secret": 12345678901234567890123456`},
	} {
		want, message := decode(t, task(clean))
		require.Empty(t, message)
		for _, spelling := range spellings {
			got, message := decode(t, task(spelling))
			assert.Empty(t, message, spelling)
			assert.Empty(t, cmp.Diff(want, got, cmpopts.EquateEmpty()), spelling)
		}
	}
	got, _ := decode(t, task(`"force": "y", "names": "[::1],[::2]", "secret": " s ", "packed": "WzFd"`))
	assert.Equal(t, options{
		Force: true, Size: 2048, Mode: "drift", Names: []string{"[::1]", "[::2]"}, Secret: " s ", Packed: ansible.Pack([]int{1}),
	}, got)
}

func TestBadValuesAreRefusedByName(t *testing.T) {
	for fields, want := range map[string]string{
		`"keysize": 1`:             "unsupported option \"keysize\"\nhint: did you mean key_size?",
		`"items": [{"hots": "a"}]`: "did you mean host?",
		`"items": [{"port": 1}]`:   "host is required",
		`"force": "maybe"`:         `force: "maybe" is neither true nor false`,
		`"key_size": "2k"`:         `key_size: "2k" is not a whole number`,
		`"key_size": 2048.5`:       "not a whole number",
		`"key_size": 1e30`:         "not a whole number",
		`"key_size": "NaN"`:        "not a whole number",
		`"key_size": 0`:            "key_size must be at least 1024",
		`"mode": "nevr"`:           "did you mean never?",
		`"mode": true`:             "mode: expected text, not true",
		`"names": ["a", false]`:    "names: expected text, not false",
		`"mode": ["never"]`:        "mode: expected a single value",
		`"dir": "ssl"`:             "dir must be an absolute path",
		`"groups": "etcd"`:         "groups: expected a dictionary",
		`"packed": "!"`:            "packed: not a value returned by",
		`"surveys": ["e30="]`:      "a survey names no host",
	} {
		_, message := decode(t, task(fields+`, "secret": "hunter2"`))
		assert.Contains(t, message, want)
		assert.NotContains(t, message, "hunter2")
	}
}

func TestNoChoiceIsGuessedFromAfar(t *testing.T) {
	_, message := decode(t, task(`"mode": "always"`))
	assert.Equal(t, `mode must be one of drift, never, not "always"`, message)
}

func TestEveryOutcomeIsJSON(t *testing.T) {
	for input, want := range map[string]string{
		"": "not a JSON object", "[]": "not a JSON object", "{": "not a JSON object", "null": "no module named",
	} {
		_, message := decode(t, strings.NewReader(input))
		assert.Contains(t, message, want)
	}
	assert.Contains(t, serve(t, task(""), func(*ansible.Task, options) (result, error) { panic("boom") })["msg"], "internal error: boom")

	refuse := func(task *ansible.Task, _ options) (result, error) {
		task.Changed, task.Diffs = task.CheckMode, []ansible.Diff{{Path: "p", After: "a"}}
		task.Warn("once")
		task.Warn("once")
		return result{Found: "this"}, refusal{errors.New("no")}
	}
	assert.Equal(t, map[string]any{
		"changed": false, "failed": true, "msg": "no", "refusal": "why", "found": "this", "warnings": []any{"once"},
	}, serve(t, task(""), refuse))
	reply := serve(t, task(`"_ansible_check_mode": true, "_ansible_diff": true`), refuse)
	assert.Equal(t, true, reply["changed"])
	assert.Equal(t, []any{map[string]any{"before_header": "p", "after_header": "p", "before": "", "after": "a"}}, reply["diff"])
}

type endless struct{}

func (endless) Read(buffer []byte) (int, error) {
	return copy(buffer, bytes.Repeat([]byte("x"), len(buffer))), nil
}

func TestLimits(t *testing.T) {
	_, message := decode(t, io.MultiReader(strings.NewReader(`{"dir": "`), endless{}))
	assert.Equal(t, "the arguments exceed the limit of 64 MiB", message)

	got, _ := decode(t, task(`"names": "`+strings.Repeat("a,", 20000)+`"`))
	assert.Len(t, got.Names, 20000)
	_, message = decode(t, task(`"names": "`+strings.Repeat("a,", 20001)+`"`))
	assert.Equal(t, "names: more than the limit of 20000 entries", message)

	groups := map[string]any{}
	for i := range 20001 {
		groups[string(rune(i))] = nil
	}
	assert.EqualError(t, ansible.Decode(map[string]any{"groups": groups}, &options{}), "groups: more than the limit of 20000 entries")
}

func FuzzServe(f *testing.F) {
	survey, err := ansible.Pack(map[string]any{"Inventory": variables{Name: "a"}, "Report": ansible.Pack("r")}).MarshalText()
	require.NoError(f, err)
	f.Add(`"force": "yes", "key_size": "4096", "names": "['a', [::1]]", "secret": 1`)
	f.Add(`"items": [{"host": "a"}], "groups": {"a": ["b"]}, "facts": {"a": [null]}, "packed": "WzFd", "surveys": "` + string(survey) + `"`)
	f.Fuzz(func(t *testing.T, fields string) {
		_, message := decode(t, task(fields))
		assert.False(t, strings.HasPrefix(message, "internal error"), message)
	})
}
