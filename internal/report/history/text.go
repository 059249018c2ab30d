package history

import (
	"cmp"
	"fmt"
	"strings"
	"unicode"

	"clustercerts/internal/pki"
)

// Line is the entry without its time and author.
func (e Entry) Line() string {
	line := fmt.Sprintf("%s %s", e.Action, e.What)
	switch {
	case e.OldSerial == e.NewSerial:
	case e.OldSerial == "" || e.NewSerial == "":
		line += ", serial " + cmp.Or(e.OldSerial, e.NewSerial)
	default:
		line += ", serial " + e.OldSerial + " -> " + e.NewSerial
	}
	return printable(line + " (" + e.Why + ")")
}

// Text has a heading for each run of entries with one time and author.
func Text(entries []Entry) string {
	var text strings.Builder
	var last string
	for _, entry := range entries {
		if heading := printable(pki.Date(entry.Time) + "  " + entry.By); heading != last {
			last = heading
			fmt.Fprintln(&text, heading)
		}
		fmt.Fprintln(&text, " ", entry.Line())
	}
	return text.String()
}

// printable keeps a certificate's own words from steering the terminal.
func printable(text string) string {
	return strings.Map(func(char rune) rune {
		if unicode.IsPrint(char) {
			return char
		}
		return '?'
	}, text)
}
