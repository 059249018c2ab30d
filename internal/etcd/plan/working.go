package plan

import (
	"slices"

	"clustercerts/internal/finding"
	"clustercerts/internal/state"
)

// CheckWorking finds a member that is meant to run, and can take no write. One that somebody has stopped is not meant to.
func CheckWorking(where string, process state.EtcdProcess) []finding.Finding {
	switch {
	case process.Crashes:
		return finding.One(finding.Crashing, where, "%s ends whenever systemd starts it", process.Service)
	// Until it has a leader for the first time, a member answers only its peers.
	case process.LacksLeader(), process.Hangs() && process.Peer.Address != "" && process.Peer.Problem == "":
		return finding.One(finding.NoLeader, where, "%s has no leader: it is cut off, or its cluster has no quorum", process.Service)
	case process.Hangs():
		return finding.One(finding.NoLeader, where, "%s runs, but does not answer in time, so it follows no leader", process.Service)
	default:
		return nil
	}
}

// checkWorking also knows of a member that has yet to notice that it has lost its quorum.
func (c Cluster) checkWorking(host Host, process state.EtcdProcess) []finding.Finding {
	missesOne := slices.ContainsFunc(process.Cluster.Members, func(m state.Member) bool { return m.Problem != "" })
	faults := CheckWorking(host.Name, process)
	if faults == nil && missesOne && c.lacksQuorum(process.Service) {
		return finding.One(finding.NoLeader, host.Name, "%s has no leader: too many of the other members are stopped", process.Service)
	}
	return faults
}

// failWhereNotWorking has an ordinary run fail for such members. New files may be all that they need, so it looks again after those.
func (p *Plan) failWhereNotWorking(c Cluster, goal Goal) {
	var faults []finding.Finding
	for _, host := range c.Members() {
		for _, process := range host.Report.Processes {
			// Kubespray is about to start the members. One outside --limit is not this run's, while the others work.
			if host.Vars.BeforeKubespray || !host.InPlay && c.view(process.Service).Leader() != 0 {
				continue
			}
			faults = append(faults, c.checkWorking(host, process)...)
		}
	}
	if p.Again = p.Again || faults != nil && p.Pending() && goal.Last() != "converge"; p.Again {
		return
	}
	for _, fault := range faults {
		p.Fail(fault.Code, fault.String(), "read `journalctl -u etcd` there, start the members that are stopped, or mend the network")
	}
}
