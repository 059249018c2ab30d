// Package release names this build.
package release

// Name is galaxy.yml's version and what it was built from, as in 1.0.0+commit.0123456789ab. scripts/build.sh sets it.
var Name = "devel"
