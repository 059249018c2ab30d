---
- name: Start etcd, then add a CA behind its back
  hosts: etcd
  gather_facts: false
  vars_files: [vars/main.yml]
  tasks:
    - name: Start etcd
      ansible.builtin.command: "{{ etcd_certs_restart_command | default('systemctl start --no-block etcd') }}"
      changed_when: true

    - name: Write a key, once etcd is up
      ansible.builtin.shell: "{{ load_env }} && {{ etcdctl }} put written-by-{{ inventory_hostname }} before-the-roll"
      register: written
      until: written is succeeded
      retries: 20
      delay: 1
      changed_when: true

    - name: Make another CA and a client of it # noqa: run-once[task]
      ansible.builtin.command:
        argv: ["{{ playbook_dir }}/../../test/etcd/stock-certs.sh", "{{ guest_dir }}", "DNS:guest", node-guest]
        creates: "{{ guest_dir }}/ca.pem"
      delegate_to: localhost
      run_once: true

    - name: Append that CA to ca.pem
      ansible.builtin.shell:
        cmd: cat >>{{ cert_dir }}/ca.pem
        stdin: "{{ lookup('file', guest_dir + '/ca.pem') }}"
      changed_when: true
