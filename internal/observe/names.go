package observe

import (
	"context"
	"net"
	"time"

	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/pki"
)

// FullNames are the names among which Ansible picks ansible_fqdn: those of the addresses that the host name leads to.
func FullNames(hostname string) pki.Names {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	addresses, _ := net.DefaultResolver.LookupHost(ctx, hostname)
	var names []string
	for _, address := range addresses {
		found, _ := net.DefaultResolver.LookupAddr(ctx, address)
		names = append(names, found...)
	}
	return kubeplan.ValidNames(names...)
}
