package policy

// Codes that only Kubernetes' files and processes have.
const (
	EmbeddedCert       Code = "embedded_certificate"
	EmbeddedOldCA      Code = "old_ca_embedded"
	StaleKubeconfig    Code = "stale_kubeconfig"
	LeftByUpgrade      Code = "left_by_upgrade"
	ForeignCertificate Code = "foreign_certificate"
	NotOurs            Code = "not_ours"
	ExternalCA         Code = "external_ca"
	ExternalEtcd       Code = "external_etcd"
	NotJoined          Code = "not_joined"
	NoControlPlane     Code = "no_control_plane"
	NotReady           Code = "not_ready"
	NoReadyPeer        Code = "no_ready_peer"
	CannotProbe        Code = "cannot_probe"
	BadChain           Code = "bad_chain"
	BadDelivery        Code = "bad_delivery"
	NamesDropped       Code = "names_dropped"
	KubeletWouldFail   Code = "kubelet_would_fail"
)
