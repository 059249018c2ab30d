package etcdtest

import (
	"bufio"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
)

// Writes is the report of test/writer.
type Writes struct {
	Acknowledged int     `json:"acknowledged"`
	Lost         int     `json:"lost"`
	LongestGap   float64 `json:"longest_gap"` // seconds
	QuorumLost   bool    `json:"quorum_lost"`
}

// UnderWrites runs action while a client, with the first member's admin files, writes to the cluster.
func (c *Cluster) UnderWrites(action func()) Writes {
	c.t.Helper()
	admin := c.Members[0].env
	cmd := exec.CommandContext(c.t.Context(), filepath.Join(tool(c.t, "writer"), "writer"),
		"-cacert", admin["ETCDCTL_CACERT"], "-cert", admin["ETCDCTL_CERT"], "-key", admin["ETCDCTL_KEY"])
	for _, m := range c.Members {
		if !m.Learner {
			cmd.Args = append(cmd.Args, m.ClientURL)
		}
	}
	cmd.Stderr = os.Stderr
	stdin, err := cmd.StdinPipe()
	must(c.t, err)
	stdout, err := cmd.StdoutPipe()
	must(c.t, err)
	must(c.t, cmd.Start())
	lines := bufio.NewReader(stdout)
	_, err = lines.ReadString('\n')
	must(c.t, err)

	action()

	var writes Writes
	must(c.t, stdin.Close())
	must(c.t, json.NewDecoder(lines).Decode(&writes))
	must(c.t, cmd.Wait())
	return writes
}
