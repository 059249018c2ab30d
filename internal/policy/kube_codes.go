package policy

// Codes for Kubernetes' files.
const (
	EmbeddedCert       Code = "embedded_certificate"
	EmbeddedOldCA      Code = "old_ca_embedded"
	StaleKubeconfig    Code = "stale_kubeconfig"
	StalePluginCopy    Code = "stale_plugin_copy"
	LeftByUpgrade      Code = "left_by_upgrade"
	WrongNode          Code = "wrong_identity"
	ForeignCertificate Code = "foreign_certificate"
	NotOurs            Code = "not_ours"
	ExternalCA         Code = "external_ca"
	ExternalEtcd       Code = "external_etcd"
	NotJoined          Code = "not_joined"
	KubeCAMismatch     Code = "kube_ca_mismatch"
	KubeCAEnding       Code = "kube_ca_ending"
	KubeCAExpired      Code = "kube_ca_expired"
	NoControlPlane     Code = "no_control_plane"
	KubeHostSilent     Code = "no_answer"
)

// Codes for Kubernetes' processes.
const (
	StartedBeforeChange Code = "started_before_change"
	ServesOldCert       Code = "serves_old_certificate"
	CannotTell          Code = "cannot_tell"
	ComponentDown       Code = "component_down"
	ComponentNotReady   Code = "component_not_ready"
	NoReadyPeer         Code = "no_ready_peer"
	KubeletWouldFail    Code = "kubelet_would_fail"
)
