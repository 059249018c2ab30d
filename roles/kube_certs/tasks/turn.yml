---
- name: Take the turn of {{ kube_certs_turn }}
  when: inventory_hostname == kube_certs_turn
  any_errors_fatal: true
  block:
    - name: Restart kubeadm's etcd
      ansible.builtin.import_tasks: restart.yml
      vars:
        kube_certs_component: etcd

    - name: Restart the API server
      ansible.builtin.import_tasks: restart.yml
      vars:
        kube_certs_component: kube-apiserver

    - name: Restart the controller manager
      ansible.builtin.import_tasks: restart.yml
      vars:
        kube_certs_component: kube-controller-manager

    - name: Restart the scheduler
      ansible.builtin.import_tasks: restart.yml
      vars:
        kube_certs_component: kube-scheduler

    - name: Restart kube-vip
      ansible.builtin.import_tasks: restart.yml
      vars:
        kube_certs_component: kube-vip
