package ansible

import (
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/go-playground/validator/v10"
)

var rules = sync.OnceValue(func() *validator.Validate {
	v := validator.New(validator.WithRequiredStructEnabled())
	v.RegisterTagNameFunc(OptionName)
	v.RegisterAlias("abspath", "startswith=/")
	return v
})

func validate(target any) error {
	err := rules().Struct(target)
	var broken validator.ValidationErrors
	if !errors.As(err, &broken) {
		return err
	}
	sentences := make([]string, len(broken))
	for i, rule := range broken {
		sentences[i] = explain(rule)
	}
	return errors.New(strings.Join(sentences, "; "))
}

// explain shows the value only for rules that no secret option has.
func explain(rule validator.FieldError) string {
	name := rule.Field()
	switch rule.Tag() {
	case "required", "required_without", "required_with":
		return name + " is required"
	case "oneof":
		choices := strings.Fields(rule.Param())
		given := fmt.Sprint(rule.Value())
		sentence := fmt.Sprintf("%s must be one of %s, not %q", name, strings.Join(choices, ", "), given)
		// A guess from afar could be the opposite of what was meant.
		if guess := nearest(strings.ToLower(given), choices); distance(strings.ToLower(given), strings.ToLower(guess)) <= len(guess)/2 {
			sentence += " (did you mean " + guess + "?)"
		}
		return sentence
	case "min":
		return fmt.Sprintf("%s must be at least %s", name, rule.Param())
	case "max":
		return fmt.Sprintf("%s must be at most %s", name, rule.Param())
	case "abspath":
		return fmt.Sprintf("%s must be an absolute path, not %q", name, rule.Value())
	default:
		return fmt.Sprintf("%s breaks the rule %s", name, strings.TrimSuffix(rule.Tag()+"="+rule.Param(), "="))
	}
}
