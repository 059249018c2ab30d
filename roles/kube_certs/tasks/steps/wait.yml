---
- name: Give the cluster time
  ansible.builtin.pause:
    seconds: "{{ kube_certs_plan.wait }}"
