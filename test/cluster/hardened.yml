---
# What the lab adds to Kubespray's docs/operations/hardening.md, or cannot take from it.
kubeconfig_localhost: true

kubelet_protect_kernel_defaults: false # Kubespray would set them, and the kernel is this machine's
kubelet_csr_approver_enabled: false # see APPROVER
kubelet_secure_addresses: localhost link-local {{ kube_pods_subnet }} {{ lab_control_planes }}
kube_pod_security_exemptions_namespaces: [kube-system, default] # the stories' pods run as root

metrics_server_enabled: true
# It is to verify the kubelets. Kubespray's variable for that also has the API server verify a self-signed
# metrics-server, so the flag is added to a value that is printed as it is.
metrics_server_metric_resolution: "15s\n        - --kubelet-insecure-tls=false"
