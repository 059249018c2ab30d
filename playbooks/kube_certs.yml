---
- name: Renew Kubernetes' certificates, and restart what still uses the old ones
  # One expression covers the old group names too, with no warning about those that are absent.
  hosts: ~^(kube[-_](control_plane|master|node)|calico[-_]rr|k8s[-_]cluster)$
  gather_facts: false
  tags: kube-certs
  tasks:
    - name: Run clustercerts
      ansible.builtin.import_role:
        name: kube_certs
        rolespec_validate: false
