---
# meta/argument_specs.yml describes every variable. Those not listed here have their default in the modules.
kube_certs_rotate: []
kube_certs_rotate_until: retire
kube_certs_rotate_now: false

# A task that runs once has the variables of the play's first host, which may be outside the groups that set these.
kube_certs_sign_command: "{{ hostvars[kube_certs_first].get('kube_certs_sign_command', '') }}"
kube_certs_sign_dir: "{{ hostvars[kube_certs_first].get('kube_certs_sign_dir', '') }}"
kube_certs_sign_timeout: "{{ hostvars[kube_certs_first].get('kube_certs_sign_timeout', '') }}"
kube_certs_signs: "{{ hostvars[kube_certs_first].get('kube_certs_signs', '') }}"
kube_certs_ca_cert: "{{ hostvars[kube_certs_first].get('kube_certs_ca_cert', '') }}"

# Set by the playbooks.
kube_certs_goal: converge
