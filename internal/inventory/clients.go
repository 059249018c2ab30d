package inventory

// EtcdClient is an entry of etcd_certs_clients.
type EtcdClient struct {
	Name  HostName `json:"name" validate:"required,max=52" doc:"Its files are client-NAME.pem and client-NAME-key.pem, and its CN is etcd-client-NAME."`
	Host  HostName `json:"host" validate:"required" doc:"Any host of the inventory."`
	Dir   string   `json:"dir" validate:"omitempty,abspath" doc:"Where the files and ca.pem go. By default that host's etcd_cert_dir."`
	Owner string   `json:"owner" doc:"The user that reads them. By default etcd_owner."`
}

// Stem begins the names of its files.
func (c EtcdClient) Stem() string { return "client-" + string(c.Name) }

// ID is its name in plans and reports, where it stands beside the hosts.
func (c EtcdClient) ID() string { return c.Stem() + "@" + string(c.Host) }

// Kubeconfig is an entry of kube_certs_kubeconfigs.
type Kubeconfig struct {
	Path     string   `json:"path" validate:"required" doc:"The file on the controller: an absolute path, or one that starts with ~/."`
	User     string   `json:"user" validate:"required,max=64,excludesall=\n" doc:"Who it logs in as."`
	Groups   []string `json:"groups" validate:"dive,max=64" doc:"That user's groups."`
	Validity Duration `json:"validity,omitzero" doc:"The certificate's life, such as 30d. By default kube_cert_validity_period."`
	Server   string   `json:"server" doc:"The API server's URL. By default the load balancer, or else the first control plane."`
}
