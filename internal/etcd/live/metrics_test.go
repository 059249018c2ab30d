package live

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"

	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/state"
)

// standIn answers as etcd 3.6.10 does under RBAC, to a certificate that names no user.
type standIn struct {
	hasLeader, isLeader, applied int
	health                       string
}

func (s standIn) serve(t *testing.T, id uint64) state.Member {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/metrics":
			_, _ = fmt.Fprintf(w, "# HELP etcd_server_has_leader 1 is existence\netcd_server_has_leader %d\netcd_server_is_leader %d\n"+
				"etcd_server_id{server_id=\"%x\"} 1\netcd_server_proposals_committed_total 1.234567e+06\n"+
				"etcd_server_proposals_applied_total %g\netcd_mvcc_db_total_size_in_bytes 20480\n",
				s.hasLeader, s.isLeader, id, float64(s.applied))
		case "/health":
			if s.health != "" {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
			_, _ = fmt.Fprintf(w, `{"reason":%q}`, s.health)
		default:
			w.Header().Set("Grpc-Status", "9")
			w.Header().Set("Grpc-Message", "etcdserver: user name not found")
		}
	}))
	t.Cleanup(server.Close)
	return state.Member{ID: id, Name: fmt.Sprintf("%x", id), ClientURLs: []string{server.URL}}
}

func TestTheGateJudgesMembersThatDenyTheirStatus(t *testing.T) {
	const current = 1234567
	leader, follower := standIn{1, 1, current, ""}, standIn{1, 0, current, ""}
	for name, test := range map[string]struct {
		others  [2]standIn
		refusal string
	}{
		"all are well":      {[2]standIn{follower, leader}, ""},
		"one is behind":     {[2]standIn{{1, 0, current - 1, ""}, leader}, "fa has not caught up"},
		"one has no leader": {[2]standIn{{0, 0, current, ""}, leader}, "fa has no leader"},
		"nobody leads":      {[2]standIn{follower, follower}, "fb has no leader"},
		"one is corrupt":    {[2]standIn{{1, 0, current, "ALARM CORRUPT"}, leader}, "fa reports a CORRUPT alarm"},
	} {
		t.Run(name, func(t *testing.T) {
			cluster := state.Membership{Self: 1, Members: []state.Member{{ID: 1}, test.others[0].serve(t, 0xfa), test.others[1].serve(t, 0xfb)}}
			cluster.Committed = Config{}.connect().statuses(t.Context(), &cluster, func(m state.Member) bool { return m.ID != 1 })
			if err := etcdplan.Gate(state.EtcdProcess{Cluster: cluster}); test.refusal == "" {
				assert.NoError(t, err)
				assert.EqualValues(t, 0xfb, cluster.Members[1].Leader)
			} else {
				assert.ErrorContains(t, err, test.refusal)
			}
		})
	}
}
