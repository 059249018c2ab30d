package certstore

import "path/filepath"

// Watch is called before a file in use changes, and what it returns afterwards. The host's history sets it.
var Watch = Unwatched

// Unwatched does nothing.
func Unwatched(string) (done func()) { return func() {} }

func watch(path string) (done func()) {
	if IsLeftover(filepath.Base(path)) {
		return Unwatched(path)
	}
	return Watch(path)
}
