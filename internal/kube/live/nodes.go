package live

import (
	"net/url"
	"slices"
)

// ControlPlanes asks this API server for the address of each control plane's node, whether that is up or not.
func (c Component) ControlPlanes() (map[string]string, error) {
	// Without etcd, a request would hang for a minute.
	if err := c.Ready(); err != nil {
		return nil, err
	}
	api, err := LocalAPI(c.Paths)
	if err != nil {
		return nil, err
	}
	type address struct{ Type, Address string }
	var nodes struct {
		Items []struct {
			Metadata struct{ Name string }
			Status   struct{ Addresses []address }
		}
	}
	err = api.get("/api/v1/nodes?"+url.Values{"labelSelector": {"node-role.kubernetes.io/control-plane"}}.Encode(), &nodes)
	hosts := map[string]string{}
	for _, node := range nodes.Items {
		name, addresses := node.Metadata.Name, node.Status.Addresses
		hosts[name] = name
		if i := slices.IndexFunc(addresses, func(a address) bool { return a.Type == "InternalIP" }); i >= 0 {
			hosts[name] = addresses[i].Address
		}
	}
	return hosts, err
}
