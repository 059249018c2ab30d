---
# What the lab changes in Kubespray's sample group_vars. whole.py adds the mirror's addresses and checksums.

# The versions are those in scripts/tool.sh.
cni_version: 1.1.1
containerd_version: 1.6.20
crictl_version: 1.34.0
runc_version: 1.1.5
nerdctl_version: 0.0.0
image_command_tool: crictl
download_container: false # the kubelet pulls an image when it needs one
unsafe_show_logs: true

kube_image_repo: "{{ lab_mirror }}"
docker_image_repo: "{{ lab_mirror }}"
containerd_registries_mirrors:
  - prefix: "{{ lab_mirror }}"
    server: http://{{ lab_mirror }}
    mirrors:
      - host: http://{{ lab_mirror }}
        capabilities: [pull, resolve]

# A host is itself a container, without cgroup controllers, AppArmor or a keyring of its own.
containerd_storage_dir: /run/containerd-root # an overlay cannot be stacked on the host's overlay
containerd_disable_apparmor: true
containerd_use_systemd_cgroup: false
# Kubespray has no variable for the last two lines. It prints this one as it is, in the table where they belong.
containerd_max_container_log_line_size: "16384\ndisable_cgroup = true\nrestrict_oom_score_adj = true"
containerd_runc_runtime:
  name: runc
  type: io.containerd.runc.v2
  engine: ""
  root: ""
  options:
    BinaryName: /usr/local/bin/runc-rootless
    NoNewKeyring: "true"
kubeadm_ignore_preflight_errors: [SystemVerification, CreateJob] # an upgrade gives that job 15 s, however busy the machine
kubelet_feature_gates: [KubeletInUserNamespace=true]
kubelet_config_extra_args:
  cgroupsPerQOS: false
  localStorageCapacityIsolation: false
kubelet_config_extra_args_cgroupfs: {}
kubelet_kubelet_cgroups_cgroupfs: ""
kubelet_runtime_cgroups_cgroupfs: ""
kubelet_enforce_node_allocatable: none
kubelet_swap_behavior: NoSwap
kubelet_shutdown_grace_period: 0s # the hosts have no logind
kubelet_shutdown_grace_period_critical_pods: 0s

# The kernel, its swap and the disk are this machine's: nothing may set them or react to them.
kubelet_fail_swap_on: false
kubelet_protect_kernel_defaults: false
kubelet_image_gc_high_threshold: 100
eviction_hard:
  memory.available: 1Mi
kube_proxy_mode: iptables # ipvs would load modules
kube_proxy_conntrack_max_per_core: 0
kube_proxy_conntrack_min: 0
kube_proxy_conntrack_tcp_close_wait_timeout: 0s
kube_proxy_conntrack_tcp_established_timeout: 0s

kube_network_plugin: cni # see Nodes.connect_pods
enable_nodelocaldns: false
enable_dns_autoscaler: false
# Kubespray insists on a name server. Nothing listens on this one.
nameservers: ["{{ lab_gateway }}"]
upstream_dns_servers: ["{{ lab_gateway }}"]

# A busy machine must not time a step out, or cost a leader its lease and its PID.
kubeadm_init_timeout: 900s
kubeadm_join_timeout: 900s
control_plane_health_retries: 300
kube_controller_manager_leader_elect_lease_duration: 60s
kube_controller_manager_leader_elect_renew_deadline: 55s
kube_scheduler_leader_elect_lease_duration: 60s
kube_scheduler_leader_elect_renew_deadline: 55s
