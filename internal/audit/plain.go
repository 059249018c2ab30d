package audit

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

// plain spells out what a terminal, a log or a reader's eye could take for something else:
// control characters, changes of direction, and bytes that are not UTF-8. It bounds the length too.
func plain(text string) string {
	const maxLength = 2000
	var clean strings.Builder
	for len(text) > 0 {
		char, size := utf8.DecodeRuneInString(text)
		switch {
		case clean.Len() >= maxLength:
			return clean.String() + "..."
		case char == utf8.RuneError && size == 1:
			fmt.Fprintf(&clean, `\x%02x`, text[0])
		case strconv.IsPrint(char):
			clean.WriteRune(char)
		default:
			clean.WriteString(strings.Trim(strconv.QuoteRune(char), "'"))
		}
		text = text[size:]
	}
	return clean.String()
}

// sentence is plain for a message, which may have several lines.
func sentence(text string) string { return plain(strings.Join(strings.Fields(text), " ")) }

func counted(count int, noun string) string {
	if count != 1 {
		noun += "s"
	}
	return strconv.Itoa(count) + " " + noun
}

// some keeps a list readable in a large fleet.
func some(names []string) string {
	const shown = 4
	if len(names) <= shown+1 {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
}
