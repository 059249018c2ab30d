package history

import (
	"cmp"
	"fmt"
	"strings"

	"clustercerts/internal/pki"
	"clustercerts/internal/report/outcome"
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
	return outcome.Printable(line + " (" + e.Why + ")")
}

// Text has a heading for each run of entries with one time and author.
func Text(entries []Entry) string {
	var text strings.Builder
	var last string
	for _, entry := range entries {
		heading := pki.Date(entry.Time) + "  " + entry.By
		if entry.Release != "" {
			heading += ", with clustercerts " + entry.Release
		}
		if heading = outcome.Printable(heading); heading != last {
			last = heading
			fmt.Fprintln(&text, heading)
		}
		fmt.Fprintln(&text, " ", entry.Line())
	}
	return text.String()
}
