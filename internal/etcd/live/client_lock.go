package live

import (
	"context"
	"errors"
	"time"

	"clustercerts/internal/finding"
)

// apiServerLock is apart from the roll's, since an API server may restart while a member does.
const apiServerLock = 0x636c7573_63657241

// Client is how an API server reaches etcd.
type Client struct {
	Endpoints                 []string
	CAFile, CertFile, KeyFile string
}

// TakeAPIServerTurn waits until no other run restarts an API server of this etcd. It needs no API server.
// A refusal means that the lock stayed taken, and any other error that etcd cannot give it.
func (c Client) TakeAPIServerTurn(ctx context.Context, patience time.Duration) (*Turn, error) {
	through := leases{api: c.connect(), endpoints: c.Endpoints}
	turn, err := through.acquire(ctx, apiServerLock, false, patience)
	if errors.Is(err, errLeaseTaken) {
		return nil, finding.Refuse(finding.LockUnavailable, "wait for the other run to end", "refusing to restart kube-apiserver: %v", err)
	}
	return turn, err
}
