package plan

import (
	"cmp"
	"crypto/x509"
	"fmt"
	"strings"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

// Gate refuses a restart unless the other voting members hold quorum without this one.
func Gate(process state.EtcdProcess) error {
	service, cluster, allowOutageHint := process.Service, process.Cluster, process.Hints().AllowOutage
	refuse := func(hint, format string, args ...any) error {
		return finding.Refuse(finding.QuorumAtRisk, hint, "refusing to restart %s: %s", service, fmt.Sprintf(format, args...))
	}
	if len(cluster.Members) == 0 {
		return refuse("run "+process.Hints().Recover+" if TLS is broken, or "+allowOutageHint,
			"cannot read the member list: %s", cluster.Problem)
	}
	if cluster.Self == 0 || cluster.Own().ID != cluster.Self {
		return refuse("check ETCD_NAME, or "+allowOutageHint, "this member is not in the live member list")
	}
	var voters, remaining int
	var names, ailments []string
	for _, member := range cluster.Members {
		if member.Corrupt {
			return refuse("repair the member and disarm the alarm, or "+allowOutageHint, "%s reports a CORRUPT alarm", member.Name)
		}
		if member.IsLearner {
			continue
		}
		voters++
		if ailment := cluster.Ailment(member); member.ID != cluster.Self && ailment != "" {
			names, ailments = append(names, member.Name), append(ailments, member.Name+" "+ailment)
		} else if member.ID != cluster.Self {
			remaining++
		}
	}
	switch {
	case remaining > voters/2:
		return nil
	case len(ailments) == 0:
		return refuse(allowOutageHint, "a cluster of %d has no quorum without it", voters)
	default:
		return refuse("bring "+strings.Join(names, " and ")+" back, or "+allowOutageHint,
			"%s, so %d of %d members would remain", strings.Join(ailments, "; "), remaining, voters)
	}
}

// CheckStart refuses files with which etcd would not start, or would be of no use to its peers and clients.
func CheckStart(process state.EtcdProcess, now time.Time) error {
	for _, port := range process.Ports() {
		problems := rules.CheckFiles(state.Pair{Cert: port.Pair.Cert, Key: port.Pair.Key})
		if port.CA.Path != "" && (!port.CA.Exists || port.CA.Problem != "") {
			problems = append(problems, finding.New(finding.Unreadable, port.CA.Path, "%s", cmp.Or(port.CA.Problem, "it does not exist")))
		}
		if len(problems) > 0 {
			return finding.Refuse(finding.WouldNotStart, "run "+process.Hints().Repair+" to repair the files",
				"refusing to restart %s: it would not start: %s", process.Service, problems[0])
		}
		usages := []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
		if port.Address == process.Peer.Address {
			usages = append(usages, x509.ExtKeyUsageClientAuth)
		}
		for _, usage := range usages {
			if err := rules.Verify(port.Pair.Cert.Certs, port.CA.Certs, usage, now); port.CA.Path != "" && err != nil {
				return finding.Refuse(finding.WouldNotRejoin, "put the CA back in the file, or run "+process.Hints().Repair,
					"refusing to restart %s: %s does not verify against %s: %v", process.Service, port.Pair.Cert.Path, port.CA.Path, err)
			}
		}
	}
	return nil
}
