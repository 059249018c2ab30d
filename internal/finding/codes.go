package finding

const (
	repaired  = "Run `renew.yml`"
	restarted = "`renew.yml` restarts it"
	reencrypt = "Run `rotate_encryption_key.yml`"
)

// Codes for a certificate or its key.
var (
	files = topic("A certificate or its key")

	Missing       = files.code("missing", Critical, "The file does not exist", repaired)
	Unreadable    = files.code("unreadable", Critical, "The file cannot be parsed", repaired)
	KeyMissing    = files.code("key_missing", Critical, "The key is absent", repaired)
	KeyUnreadable = files.code("key_unreadable", Critical, "The key is damaged", repaired)
	KeyMismatch   = files.code("key_mismatch", Critical, "The key is another certificate's", repaired)
	WrongIssuer   = files.code("wrong_issuer", Critical, "It is not from the cluster's CA", repaired)
	BadChain      = files.code("bad_chain", Critical,
		"It does not verify, for example because of an intermediate CA's name constraints", repaired)
	WeakSignature = files.code("weak_signature", Critical, "It is signed with SHA-1 or MD5", repaired)
	MissingUsage  = files.code("missing_usage", Critical, "It lacks client or server authentication", repaired)
	MissingNames  = files.code("missing_names", Warning, "It lacks a name that the inventory asks for", repaired)
	ExtraNames    = files.code("extra_names", Warning,
		"It has a name that nothing asks for, and you asked for a refresh or for pruning", repaired)
	ForbiddenNames = files.code("forbidden_names", Critical,
		"The CA's name constraints forbid one of its names",
		"A run drops a name that nobody uses. For any other, use a CA that permits it")
	Expired     = files.code("expired", Critical, "It has ended, or a CA that follows it in its file has", repaired)
	NotYetValid = files.code("not_yet_valid", Critical, "It starts in the future", "Check the clocks. "+repaired)
	RenewalDue  = files.code("renewal_due", Warning,
		"It is near its end. Critical with less than 14 days left", repaired)
	Forced        = files.code("forced", Warning, "You asked for a refresh", "Nothing")
	LeftByUpgrade = files.code("left_by_upgrade", Warning, "Kubespray's upgrade did not renew it", repaired)
	WrongIdentity = files.code("wrong_identity", Critical,
		"It logs in as someone that its holder should not be",
		"A run repairs a kubelet's and an etcd client's. Empty any other file and run again, unless you bound a role to that subject")
	NamesDropped = files.code("names_dropped", Warning,
		"A worker's renewal loses a name that is not seen to be the worker's", "Set `access_ip`, if that address leads to it")
	SubjectChanges = files.code("subject_changes", Warning,
		"A new certificate has another subject than the old one", "If etcd has users, give the new subject its roles")
	SubjectShared = files.code("subject_shared", Warning,
		"Two hosts get the same subject, so they are one user to etcd", "Give them names that differ before the first dot")
	WeakKey = files.code("weak_key", Warning,
		"Its RSA key has fewer than 2048 bits", "Replace the key as the audit says")
	KeyTypeDiffers = files.code("key_type_differs", Warning,
		"Its key has another type or size than the inventory asks, and [that is enforced](tasks/policy.md)", repaired)
	LifeTooLong   = files.code("life_too_long", Warning, "Its life is longer than the inventory asks, and that is enforced", repaired)
	SelfSigned    = files.code("self_signed", Warning, "A kubelet signed it itself, and `kube_certs_sign_kubelets` is set", repaired)
	PolicyDiffers = files.code("policy_differs", Info,
		"Its key or its life is not what the inventory asks of a new one", "Nothing, or set `etcd_certs_enforce` or `kube_certs_enforce`")
	UnsafeMode  = files.code("unsafe_mode", Warning, "Others can write the file, or read the key", repaired)
	Interrupted = files.code("interrupted", Warning, "A killed run left a new key staged", repaired)
	Leftover    = files.code("leftover", Info, "A killed run left a temporary file", repaired)
	NotOurs     = files.code("not_ours", Info, "Someone else issues this credential", "Nothing")
	TheirFile   = files.code("their_file", Warning,
		"A flag names a file that [someone else issues](kubernetes.md#which-files-count), and it is near its end or stands in a rotation's way",
		"Have its issuer renew it, or follow the hint")
	CrossMissing = files.code("cross_missing", Critical,
		"The API server's certificate lacks the cross-signed CA, which [older pods need](tasks/rotate-kube-ca.md#after-retire)", repaired)
	ObjectStale = files.code("object_stale", Warning,
		"A Secret or a `caBundle` under one of the cluster's CAs is near its end, or its CA is retired",
		"Replace its content, and restart its users")
)

// Codes for copies, links and files on the wrong host.
var (
	copies = topic("Copies, links and files on the wrong host")

	AliasBroken = copies.code("alias_broken", Warning,
		"`node-<other control plane>` does not lead to a valid pair", repaired)
	SharedKey = copies.code("shared_key", Warning,
		"A control plane has [another one's etcd client pair](etcd.md#each-control-plane-has-its-own-key)", repaired)
	LinkChanges = copies.code("link_target_changes", Warning,
		"The pair, or a file of the CA, is a link to one that is about to change", repaired)
	PluginStale = copies.code("plugin_link_stale", Warning,
		"Calico's or Cilium's hard link leads to an old file", repaired+". Restart the plugin's pods afterwards")
	EmbeddedCert = copies.code("embedded_certificate", Warning,
		"`kubelet.conf` holds a certificate that the kubelet does not renew", repaired)
	EmbeddedOldCA   = copies.code("old_ca_embedded", Warning, "A kubeconfig lacks the CA in `ca.crt`", repaired)
	StaleKubeconfig = copies.code("stale_kubeconfig", Warning,
		"Root's kubeconfig is older than its original", repaired)
	ServerDiffers = copies.code("server_differs", Warning, "A declared kubeconfig names another server than the inventory", repaired)
	ForeignFile   = copies.code("foreign_file", Warning,
		"It belongs to another host, and you asked for pruning or its CA is retired", "A run backs it up and removes it")
	ForeignKeys = copies.code("foreign_keys", Warning,
		"The host holds keys that it does not need", "Remove them as the audit says")
	ForeignCertificate = copies.code("foreign_certificate", Warning,
		"Another host's certificate, a control plane's file on a worker, or a kubelet whose node name is not the inventory's",
		"Delete the pair, or set `kube_override_hostname`")
	UndeclaredPair = copies.code("undeclared_pair", Info,
		"A certificate from etcd's CA belongs to no host or client of the inventory. Nothing renews it, and a rotation shuts it out",
		"[Declare its client](tasks/clients.md), or delete it")
	UnusedKey = copies.code("unused_key", Warning,
		"A worker holds a key to all of etcd that no network plugin uses. Nothing renews it",
		"[Declare](tasks/clients.md) whoever does use it, then rotate etcd's CA, which shuts it out")
	WrongOwner    = copies.code("wrong_owner", Warning, "A declared client's owner cannot read its file", repaired)
	UnmanagedFile = copies.code("unmanaged_file", Warning,
		"etcd or the API server uses a file that no run renews",
		"Make the path a link to its counterpart in `etcd_cert_dir`. Until then the CA cannot be changed")
)

// Codes for a CA.
var (
	ca = topic("A CA")

	CAMissing    = ca.code("ca_missing", Critical, "The host's `ca.pem` lacks the cluster's CA", repaired)
	CAKeyMissing = ca.code("ca_key_missing", Warning,
		"A member lacks the CA's key, or a controller manager the one that it signs with",
		"A run repairs a member's. Copy the other from a control plane")
	CAOutdated = ca.code("ca_outdated", Warning,
		"The host has an older certificate of the cluster's CA",
		"A run repairs etcd's. For Kubernetes, [run `renew_kube_ca.yml`](tasks/renew-ca.md)")
	CAExtra    = ca.code("ca_extra", Info, "`ca.pem` holds another CA too", "Nothing, if you put it there")
	CAExpiring = ca.code("ca_expiring", Warning,
		"The CA, its issuer or this copy of it is near its end. Critical with less than 14 days left",
		"[Renew it](tasks/renew-ca.md)")
	CAExpired = ca.code("ca_expired", Critical,
		"The CA has ended", "For etcd, [recover](tasks/recover-etcd.md). For Kubernetes, [renew it](tasks/renew-ca.md)")
	CANotFound = ca.code("ca_not_found", Critical,
		"No member has a CA, but the cluster may not be new",
		"Bring the absent member back, restore the CA, or [recover](tasks/recover-etcd.md)")
	CADisagreed = ca.code("ca_disagreed", Critical,
		"The members, or the control planes, have different CAs",
		"Put the right one back where it differs. For etcd you can also recover")
	CADiffers = ca.code("ca_differs", Critical,
		"Your variables name another CA than etcd's, or a host has another CA than Kubernetes'",
		"For etcd, rotate or unset the variables. For Kubernetes, copy the CA from a control plane")
	CAUntrusted = ca.code("ca_untrusted", Critical,
		"Running members reject the CA on disk", "[Recover](tasks/recover-etcd.md)")
	CAKeyLost = ca.code("ca_key_lost", Warning,
		"No member has the CA's key. That stops a run once something must be issued",
		"Restore the key on one member, or run the playbook that the hint names")
	ExternalCA = ca.code("external_ca", Info,
		"No control plane has the CA's key. That fails a run once something is due",
		"Have your CA renew it, then run again for the restarts")
	CANotRenewable = ca.code("ca_not_renewable", Warning, "The CA is an intermediate", "Have its issuer renew it")
	RotationOpen   = ca.code("rotation_in_progress", Warning,
		"A rotation has not been finished", "Run its playbook again")
	RotationFiles = ca.code("rotation_files", Warning, "A rotation's files are to be stored or removed", "Nothing")
	CARetired     = ca.code("ca_retired", Warning, "The host still trusts a CA that a rotation has retired",
		"A run repairs etcd's. For Kubernetes, run `rotate_all.yml` with `kube_certs_rotate_until=finish`")
	Rotated          = ca.code("rotated", Info, "A rotation replaces it", "Nothing")
	DependentsRemain = ca.code("dependents_remain", Warning, "Something still relies on what a rotation is about to retire",
		"Run the commands that it lists, or set `kube_certs_rotate_now`")
	RollbackTooLate = ca.code("rollback_too_late", Warning, "The old CA has been retired", "Finish the rotation")
)

// Codes for an outside signer.
var (
	outside = topic("An outside signer")

	Waiting = outside.code("waiting", Warning,
		"Requests are in the signer's directory, and their certificates are not",
		"[Have them signed](tasks/etcd-signer.md#an-offline-ca), and run again")
	SignerFailed = outside.code("signer_failed", Warning,
		"The signing command failed, or gave no answer in time, on each of three tries", "Add `2>>FILE` to it to see why, and run again")
	SignerUnused = outside.code("signer_unused", Warning,
		"A signer is set, but the cluster still has a CA that it made itself", "Rotate the CA")
	RootAsClientCA = outside.code("root_as_client_ca", Warning,
		"The CA that signs every leaf is a root, and all that it signs is let in", "Nothing, if it serves this cluster alone")
	LifeShortened = outside.code("life_shortened", Warning,
		"The signer gave a certificate a shorter life than was asked", "Nothing, or set that life in the inventory")
	SpentKey = outside.code("spent_key", Warning, "A host holds a CA's key that nothing can need again", "A run deletes it, with no backup")
)

// Codes for a running process.
var (
	process = topic("A running process")

	CANotLoaded = process.code("ca_not_loaded", Warning,
		"A CA was added to `ca.pem` after etcd started. Critical if it is the cluster's", restarted)
	CAStillLoaded = process.code("ca_still_loaded", Warning,
		"A CA was removed from `ca.pem` after etcd started", restarted)
	CAFileNewer = process.code("ca_file_newer", Warning,
		"The probes cannot tell, and `ca.pem` is newer than the process", restarted)
	SerialDiffers = process.code("serial_differs", Critical,
		"A port serves another certificate than its file holds",
		restarted+". If that does not help, look for a bind mount of the single file")
	FilesNewer        = process.code("files_newer", Warning, "A file changed after the process started", restarted)
	SettingsNotLoaded = process.code("settings_not_loaded", Warning,
		"`etcd.env` [differs from what etcd runs with](tasks/change-etcd.md)", restarted)
	BinaryNotLoaded = process.code("binary_not_loaded", Warning,
		"etcd's binary differs from the one that runs", restarted)
	NotReady = process.code("not_ready", Warning,
		"A component with a repaired credential is still not ready", restarted)
	MemoryDue = process.code("memory_due", Warning,
		"The certificate that an API server made in memory at its start is near its end. Critical with less than 14 days left", restarted)
	OutOfService = process.code("out_of_service", Critical,
		"A program of Kubernetes should be running, and does not work", "Read its log. A run ends by quoting that")
	StrayManifest = process.code("stray_manifest", Warning,
		"Two files in the manifests' directory are for one pod, and the kubelet runs the last", "Move one out of that directory")
	NotRunning = process.code("not_running", Warning,
		"The process is stopped. It is critical once etcd has no quorum", "Read its log, and start it")
	NoLeader = process.code("no_leader", Critical,
		"A member of etcd runs, but has no leader, or hangs", "Start the other members, or mend the network between them")
	Crashing     = process.code("crashing", Critical, "A program ends whenever it is started", "Read its log, and mend the cause")
	DriftUnknown = process.code("drift_unknown", Warning,
		"A port did not answer, the process was not found, or a file is dated in the future",
		"Read its log and restart it by hand, or set the clock")
	PluginRestartNeeded = process.code("plugin_restart_needed", Warning,
		"Calico or Cilium must load new files", "Run the printed command, then the playbook")
)

// Codes for encryption at rest.
var (
	atRest = topic("Encryption at rest")

	EncryptionUnreadable = atRest.code("encryption_unreadable", Critical,
		"The file lacks the key, or the key's name, of something that etcd holds", reencrypt+". Put a key that it asks for into the keyring")
	EncryptionNotLoaded = atRest.code("encryption_not_loaded", Warning,
		"The API server runs with another file than the one on disk", reencrypt)
	EncryptionDiffers = atRest.code("encryption_differs", Critical, "The control planes have different files", reencrypt)
	EncryptionStale   = atRest.code("encryption_stale", Warning, "Some values are stored in the clear, or under an older key", reencrypt)
	EncryptionOpen    = atRest.code("encryption_in_progress", Warning, "A rotation of the key has not been finished", reencrypt)
	EncryptionOff     = atRest.code("encryption_off", Warning,
		"An API server is started without the file", "Set `kube_encrypt_secret_data`, and run `upgrade-cluster.yml`")
	EncryptionKMS = atRest.code("encryption_kms", Warning, "The key is a KMS provider's", "Replace it in the KMS")
	NotRewritten  = atRest.code("not_rewritten", Warning,
		"The API would not store an object anew, or a snapshot still has old values", "Mend what the message names, and run again")
)

// Codes for a host or the inventory.
var (
	cluster = topic("A host or the inventory")

	BadInventory = cluster.code("bad_inventory", Critical,
		"A name, an address or another variable cannot work", "Correct the variable that it names")
	HostAbsent = cluster.code("host_absent", Critical,
		"A host did not answer, or is outside `--limit`", "Bring it back, or take it out of the inventory")
	NotInspected = cluster.code("not_inspected", Critical,
		"A part of the host could not be audited", "Repair what the message names")
	NoControlPlane = cluster.code("no_control_plane", Warning, "No control plane answered", "Bring one back")
	NotJoined      = cluster.code("not_joined", Warning,
		"Kubernetes is not set up on the host", "Join it with Kubespray, or take it out of the inventory")
	ExternalEtcd = cluster.code("external_etcd", Warning,
		"kubeadm does not run etcd here. This is no fault", "Nothing")
	ClockSkew    = cluster.code("clock_skew", Warning, "The host's clock differs from the cluster's", "Set it")
	OtherCluster = cluster.code("other_cluster", Critical,
		"The host belongs to another etcd cluster", "Take it out of the inventory, or move its files away")
	MemberUnknown = cluster.code("member_unknown", Warning,
		"A live member of etcd is not in the inventory",
		"Add its host to the group `etcd`, or remove the member. Until then the CA cannot be changed")
	SameMachine = cluster.code("same_machine", Warning,
		"Two inventory names lead to one machine", "Nothing, if you meant that. Twice in one role is refused")
	TooLarge = cluster.code("too_large", Warning,
		"In a later phase the hosts' reports would pass [the size limit](limits.md#sizes)",
		"Leave some workers out, and run `etcd_certs.yml` on them afterwards")
)

// Codes for a step that is refused, or has failed.
var (
	refusals = topic("A step that is refused, or has failed")

	WouldNotServe = refusals.code("would_not_serve", Warning,
		"The new certificate would not verify, or the cipher suites do not fit its key", "Change the key type, or the CA")
	WouldNotStart = refusals.code("would_not_start", Warning,
		"The program would not start or work with its files, so it is left running", "Run `renew.yml`, or put the file back")
	WouldNotRejoin = refusals.code("would_not_rejoin", Warning,
		"Its peers would reject the member, now or after a step of the job",
		"Follow the hint: set a clock, put the CA back in `ca.pem`, or recover")
	WouldLoseClient = refusals.code("would_lose_client", Warning,
		"A client that can connect now could not afterwards",
		"Follow the hint: set a clock, put its CA back, or reissue the client and delete the pair")
	PodsUnready = refusals.code("pods_unready", Warning,
		"A pod is not Ready again after its kubelet's restart or its eviction, so nothing more is restarted",
		"See to that pod, and run again")
	QuorumAtRisk = refusals.code("quorum_at_risk", Warning,
		"The other members would not hold quorum, or one is down while this one would load new settings or a new binary",
		"Bring them back, or set `etcd_certs_allow_outage` (for kubeadm's etcd, `kube_certs_allow_outage`)")
	NoReadyPeer = refusals.code("no_ready_peer", Warning,
		"No other API server is ready", "Bring one back, or set `kube_certs_allow_outage`")
	CannotProbe = refusals.code("cannot_probe", Warning,
		"`ca.crt` is not in `kube_cert_dir`, so no API server can be asked whether it is ready",
		"Correct `kube_cert_dir`, or put the file back")
	LockUnavailable = refusals.code("lock_unavailable", Warning,
		"Another run holds the lock, or etcd can give none",
		"Wait: a dead run's lock lapses in 30 s. Under a NOSPACE alarm, free space and disarm it")
	Unproven = refusals.code("unproven", Warning,
		"`rotate_all.yml` has replaced the keys, but a host has no backup of an old credential to try", "Copy one there, or try it by hand")
	ChangedMeanwhile = refusals.code("changed_meanwhile", Warning,
		"A file changed between the plan and the write, as when two runs are at work", "Let the other run end, and run again")
	OutageNeeded = refusals.code("outage_needed", Warning,
		"The job cannot be done without an outage", "Allow it with the variable that the hint names")
	UpgradeUnsafe = refusals.code("upgrade_unsafe", Warning,
		"A member is stopped, or older than 3.5.26, and `etcd_version` is 3.6 or later", "Start it, or upgrade to the last 3.5 first")
	BadDelivery = refusals.code("bad_delivery", Warning,
		"A new certificate did not pass its check, and the old one stays", "Run again. If it repeats, see what the CA allows")
	NotWorking = refusals.code("not_working", Warning,
		"A server rejected a host's new files, or the host rejected the server",
		"Read that server's log. The message says whether the old pair is back")
	OtherTimer = refusals.code("other_timer", Warning,
		"Kubespray's own renewal timer is on", "[Move over](tasks/timer.md#move-over-from-auto_renew_certificates)")
	TimerFailed = refusals.code("timer_failed", Warning,
		"The timer is installed, but its last run failed, or none has succeeded for two days",
		"Mend what its message names, and run `timer.yml` again")
	TimerBehind = refusals.code("timer_behind", Warning,
		"The timer has other settings than the inventory, or another program, or is stopped", "Run `timer.yml`")
	Purged          = refusals.code("purged", Info, "`purge.yml` deletes a file of ours", "Nothing")
	KubesprayAtWork = refusals.code("kubespray_at_work", Warning,
		"A run of Kubespray has begun and not ended", "Wait, or [remove its mark](tasks/timer.md#while-kubespray-runs)")
	RestartFailed = refusals.code("restart_failed", Warning,
		"A process did not come back", "Read the journal in the message, repair it, and run again")
)
