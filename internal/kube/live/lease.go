package live

import (
	"net/http"
	"os"
	"strings"
	"time"

	kubeplan "clustercerts/internal/kube/plan"
)

const managerLease = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/" + kubeplan.ControllerManager

// ManagerLease tells one renewal of the controller managers' lease from the next. It is "" where that cannot be read.
func (a API) ManagerLease() string {
	var lease struct{ Metadata metadata }
	_ = a.get(managerLease, &lease)
	return lease.Metadata.ResourceVersion
}

// ReleaseManagerLease does for this host's controller manager, which has just ended, what the scheduler does by itself.
// Another host may have the same name, so the lease must also miss a renewal, which is due every two seconds.
func (a API) ReleaseManagerLease() {
	var lease struct {
		Metadata metadata
		Spec     struct{ HolderIdentity string }
	}
	hostname, _ := os.Hostname()
	if a.get(managerLease, &lease) != nil || !strings.HasPrefix(lease.Spec.HolderIdentity, hostname+"_") {
		return
	}
	time.Sleep(3 * time.Second)
	unchanged := map[string]string{"resourceVersion": lease.Metadata.ResourceVersion}
	_ = a.call(http.MethodPatch, managerLease, map[string]any{"metadata": unchanged, "spec": map[string]string{"holderIdentity": ""}}, nil)
}
