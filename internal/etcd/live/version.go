package live

import (
	"context"
	"fmt"
	"os"
	"regexp"

	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/service"
)

var versionInText = regexp.MustCompile(`(?:etcd Version: |:v)(\d+\.\d+\.\d+)`)

// InstalledVersion is the version that a restart would run. For Docker, program is the script that names the image.
func InstalledVersion(ctx context.Context, program string, docker bool) (etcdplan.Version, error) {
	ctx, cancel := context.WithTimeout(ctx, 6*callTimeout)
	defer cancel()
	var text []byte
	var err error
	if docker {
		text, err = os.ReadFile(program) //nolint:gosec // The operator chooses bin_dir.
	} else {
		var output string
		output, err = service.Run(ctx, nil, program, "--version")
		text = []byte(output)
	}
	match := versionInText.FindSubmatch(text)
	if err != nil {
		return nil, err
	} else if match == nil {
		return nil, fmt.Errorf("%s names no version", program)
	}
	return etcdplan.ParseVersion(string(match[1])), nil
}
