---
- name: Restart the kubelets of wave {{ kube_certs_wave }}
  when: kube_certs_host.kubelet_wave == kube_certs_wave
  any_errors_fatal: true
  block:
    - name: Restart the kubelet
      ansible.builtin.import_tasks: restart.yml
      vars:
        kube_certs_component: kubelet
