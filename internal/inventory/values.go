// Package inventory reads Kubespray's variables and groups: which hosts are
// what, and which names and files follow from that. It does no I/O.
package inventory

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Day is the unit of certificates_duration.
const Day = 24 * time.Hour

// Duration reads 30d, 8760h or 1d12h. A bare number is refused, since Kubespray
// counts in days in one variable and in hours in another.
type Duration time.Duration

// A capital M is minutes only after hours, as in 1H30M.
var months = regexp.MustCompile(`^[^hH]*\d *M`)

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	invalid := fmt.Errorf("%q is not a length of time such as 30d or 720h", text)
	if months.Match(text) {
		return fmt.Errorf("%q could be months or minutes\nhint: write days or hours, such as 365d or 8760h", text)
	}
	rest, total := strings.ToLower(strings.ReplaceAll(string(text), " ", "")), 0.0
	if days, after, found := strings.Cut(rest, "d"); found {
		count, err := strconv.ParseFloat(days, 64)
		if err != nil {
			return invalid
		}
		total = count * float64(Day)
		if rest = after; rest == "" || rest == "ay" || rest == "ays" {
			rest = "0"
		}
	}
	short, err := time.ParseDuration(rest)
	if total += float64(short); err != nil || !(total >= 0 && total < math.MaxInt64) {
		return invalid
	}
	*d = Duration(total)
	return nil
}

// HostName is an inventory host name that is safe within a file name.
type HostName string

// UnmarshalText implements encoding.TextUnmarshaler.
func (h *HostName) UnmarshalText(text []byte) error {
	const allowed, maxLength = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._:+-", 200
	name := string(text)
	if len(name) > maxLength || strings.Trim(name, allowed) != "" || strings.Contains(name, "..") {
		return fmt.Errorf("the host name %q cannot be part of a file name\nhint: use up to %d letters, digits and . _ : + -", name, maxLength)
	}
	*h = HostName(name)
	return nil
}

// Keyword is one of Kubespray's choices, whose list grows with its releases. Text that can be
// none of them, such as "Cilium", is refused: it would pass for a plugin that needs no certificate.
type Keyword string

// UnmarshalText implements encoding.TextUnmarshaler.
func (k *Keyword) UnmarshalText(text []byte) error {
	if strings.Trim(string(text), "abcdefghijklmnopqrstuvwxyz0123456789_-") != "" {
		return fmt.Errorf("%q is no value that Kubespray knows\nhint: write one word in lower case, with nothing after it", text)
	}
	*k = Keyword(text)
	return nil
}
