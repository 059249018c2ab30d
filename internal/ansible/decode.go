package ansible

import (
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
)

// MaxListLength bounds every list and dictionary among the arguments.
const MaxListLength = 20000

// Decode fills the struct at target from values as Ansible delivers them, and validates it.
func Decode(raw map[string]any, target any) error {
	if err := assign(reflect.ValueOf(target).Elem(), raw); err != nil {
		return err
	}
	return validate(target)
}

// Options lists the options of an Args or Result struct, embedded ones included.
func Options(t reflect.Type) []reflect.StructField {
	return slices.DeleteFunc(reflect.VisibleFields(t), func(f reflect.StructField) bool {
		return f.Anonymous || !f.IsExported() || OptionName(f) == "" || OptionName(f) == "-"
	})
}

// OptionName is the name under which a playbook sets the field.
func OptionName(f reflect.StructField) string {
	name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
	return name
}

// isBlank covers the ways in which Ansible's releases deliver "not set".
func isBlank(value any) bool {
	text, isText := value.(string)
	return value == nil || isText && (strings.TrimSpace(text) == "" || strings.HasPrefix(text, "__omit_place_holder__"))
}

// Verbatim is text whose surrounding blanks count, such as a passphrase.
type Verbatim string

func assign(target reflect.Value, value any) error {
	if text, isText := value.(string); isText && target.Type() == reflect.TypeFor[Verbatim]() {
		// A YAML block adds a line break that nobody typed.
		target.SetString(strings.TrimRight(text, "\r\n"))
		return nil
	}
	if unmarshaler, ok := target.Addr().Interface().(encoding.TextUnmarshaler); ok {
		text, err := asText(value)
		if err != nil {
			return err
		}
		return unmarshaler.UnmarshalText([]byte(text))
	}
	switch target.Kind() {
	case reflect.Struct:
		return assignStruct(target, value)
	case reflect.Map:
		return assignMap(target, value)
	case reflect.Slice:
		return assignList(target, value)
	case reflect.Pointer:
		target.Set(reflect.New(target.Type().Elem()))
		return assign(target.Elem(), value)
	case reflect.Interface:
		target.Set(reflect.ValueOf(value))
		return nil
	default:
		return assignScalar(target, value)
	}
}

func assignScalar(target reflect.Value, value any) error {
	text, err := asText(value)
	if err != nil {
		return err
	}
	switch {
	case target.Kind() == reflect.Bool:
		truth, known := booleans[strings.ToLower(text)]
		if !known {
			return fmt.Errorf("%q is neither true nor false", text)
		}
		target.SetBool(truth)
	case target.CanInt():
		number, err := strconv.ParseFloat(text, 64)
		if err != nil || number != math.Trunc(number) || math.Abs(number) > 1<<53 {
			return fmt.Errorf("%q is not a whole number", text)
		}
		target.SetInt(int64(number))
	case value == true || value == false:
		return fmt.Errorf("expected text, not %s\nhint: YAML reads yes, no, on and off as true or false unless they are quoted", text)
	default:
		target.SetString(text)
	}
	return nil
}

var booleans = map[string]bool{
	"true": true, "t": true, "yes": true, "y": true, "on": true, "1": true,
	"false": false, "f": false, "no": false, "n": false, "off": false, "0": false,
}

func asText(value any) (string, error) {
	switch v := value.(type) {
	case string:
		return strings.TrimSpace(v), nil
	case json.Number, bool, int:
		return fmt.Sprint(v), nil
	case float64:
		return strconv.FormatFloat(v, 'f', -1, 64), nil
	default:
		return "", errors.New("expected a single value, not a list or dictionary")
	}
}

func assignStruct(target reflect.Value, value any) error {
	given, ok := value.(map[string]any)
	if !ok {
		return errors.New("expected a dictionary")
	}
	options := Options(target.Type())
	names := make([]string, len(options))
	for i, option := range options {
		names[i] = OptionName(option)
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if !slices.Contains(names, name) {
			return fmt.Errorf("unsupported option %q\nhint: did you mean %s?", name, nearest(name, names))
		}
	}
	for i, option := range options {
		value := meant(option, given)
		if isBlank(value) {
			continue
		}
		if err := assign(target.FieldByIndex(option.Index), value); err != nil {
			return fmt.Errorf("%s: %w", names[i], err)
		}
	}
	return nil
}

// meant applies an option's tags to what was given for it.
func meant(option reflect.StructField, given map[string]any) any {
	value, present := given[OptionName(option)]
	text, _ := asText(value)
	if off, has := option.Tag.Lookup("off"); has && slices.Contains(waysToSayOff, strings.ToLower(text)) {
		value = off
	}
	if blank, has := option.Tag.Lookup("blank"); has && present && isBlank(value) {
		return blank
	}
	if isBlank(value) {
		return option.Tag.Get("default")
	}
	for _, choice := range choices(option) {
		if strings.EqualFold(text, choice) {
			return choice
		}
	}
	return value
}

// An INI inventory and -e deliver these as text.
var waysToSayOff = []string{"false", "no", "off", "none", "null"}

func choices(option reflect.StructField) []string {
	_, rest, _ := strings.Cut(option.Tag.Get("validate"), "oneof=")
	listed, _, _ := strings.Cut(rest, ",")
	return strings.Fields(listed)
}

func assignMap(target reflect.Value, value any) error {
	given, ok := value.(map[string]any)
	if !ok {
		return errors.New("expected a dictionary")
	}
	if len(given) > MaxListLength {
		return errTooLong
	}
	target.Set(reflect.MakeMapWithSize(target.Type(), len(given)))
	for key, item := range given {
		if isBlank(item) {
			continue
		}
		element := reflect.New(target.Type().Elem()).Elem()
		if err := assign(element, item); err != nil {
			return fmt.Errorf("%s: %w", key, err)
		}
		target.SetMapIndex(reflect.ValueOf(key).Convert(target.Type().Key()), element)
	}
	return nil
}

var errTooLong = fmt.Errorf("more than the limit of %d entries", MaxListLength)

func assignList(target reflect.Value, value any) error {
	items := flatten(value)
	if len(items) > MaxListLength {
		return errTooLong
	}
	list := reflect.MakeSlice(target.Type(), len(items), len(items))
	for i, item := range items {
		if err := assign(list.Index(i), item); err != nil {
			return err
		}
	}
	target.Set(list)
	return nil
}

// flatten reads a list that is nested, comma-separated, or Python's text for one.
func flatten(value any) []any {
	var items []any
	switch v := value.(type) {
	case []any:
		for _, item := range v {
			items = append(items, flatten(item)...)
		}
	case string:
		for part := range strings.SplitSeq(unwrapList(strings.TrimSpace(v)), ",") {
			if part = unquote(strings.TrimSpace(part)); !isBlank(part) && part != "None" {
				items = append(items, part)
			}
		}
	case nil:
	default:
		items = append(items, v)
	}
	return items
}

// unwrapList drops a list's brackets, but not those of "[::1],[::2]".
func unwrapList(text string) string {
	if strings.HasPrefix(text, "[") && strings.HasSuffix(text, "]") {
		if inner := text[1 : len(text)-1]; strings.Index(inner, "]") >= strings.Index(inner, "[") {
			return inner
		}
	}
	return text
}

func unquote(text string) string {
	if len(text) >= 2 && text[0] == text[len(text)-1] && (text[0] == '\'' || text[0] == '"') {
		return text[1 : len(text)-1]
	}
	return text
}

// nearest returns the candidate at the least edit distance from name.
func nearest(name string, candidates []string) string {
	if len(candidates) == 0 {
		return "no option at all"
	}
	name = name[:min(len(name), 100)]
	return slices.MinFunc(candidates, func(a, b string) int { return distance(name, a) - distance(name, b) })
}

var distance = levenshtein.ComputeDistance
