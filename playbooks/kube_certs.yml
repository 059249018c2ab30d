---
- name: Renew Kubernetes' certificates, and restart what still uses the old ones
  hosts: kube_control_plane:kube_node:calico_rr:kube-master:kube-node:calico-rr
  gather_facts: false
  become: true
  roles:
    - role: kube_certs
      tags: kube-certs
