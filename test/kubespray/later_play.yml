---
# Runs after one of Kubespray's playbooks, where its later plays read these two facts.
- name: Read the facts that the etcd role leaves
  hosts: k8s_cluster
  gather_facts: false
  tags: always
  tasks:
    - name: Ask openssl for the serial
      ansible.builtin.command: openssl x509 -noout -serial -in /etc/ssl/etcd/ssl/node-{{ inventory_hostname }}.pem
      register: on_disk
      changed_when: false

    - name: Assert both facts
      ansible.builtin.assert:
        that:
          - etcd_secret_changed is sameas(inventory_hostname in expect_changed)
          - on_disk.stdout == 'serial=' ~ etcd_client_cert_serial
