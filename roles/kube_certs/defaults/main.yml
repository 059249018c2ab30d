---
# meta/argument_specs.yml describes every variable. Those not listed here have their default in the modules.
kube_certs_rotate: []
kube_certs_rotate_from: ""
kube_certs_rotate_until: retire
kube_certs_rotate_now: false
kube_certs_sign_command: ""
kube_certs_sign_dir: ""
kube_certs_signs: ca
kube_certs_ca_cert: ""

# Set by the playbooks.
kube_certs_goal: converge
kube_certs_targets: "{{ kube_certs_rotate }}"
kube_certs_last_phase: "{{ kube_certs_rotate_until }}"
