---
- name: Verify the members
  hosts: etcd
  gather_facts: false
  vars_files: [vars/main.yml]
  tasks:
    - name: The member's certificate serves its address, and is a client to its peers
      ansible.builtin.command: >-
        openssl verify -CAfile {{ cert_dir }}/ca.pem -purpose {{ item }} -verify_ip {{ ip }}
        {{ cert_dir }}/member-{{ inventory_hostname }}.pem
      loop: [sslserver, sslclient]
      changed_when: false

    - name: The cluster is healthy, and has what was written before the roll
      ansible.builtin.shell: >-
        {{ load_env }} && {{ etcdctl }} endpoint health --cluster >&2 &&
        {{ etcdctl }} get --prefix written-by- --print-value-only
      register: stored
      failed_when: stored.stdout_lines != ['before-the-roll'] * 3
      changed_when: false

    - name: Fetch the client of the added CA
      ansible.builtin.copy:
        src: "{{ guest_dir }}/node-guest{{ item }}"
        dest: "{{ cert_dir }}/../guest{{ item }}"
        mode: "0600"
      loop: [.pem, -key.pem]

    - name: The running member accepts that client
      ansible.builtin.shell: >-
        {{ load_env }} && ETCDCTL_CERT=guest.pem ETCDCTL_KEY=guest-key.pem {{ etcdctl }} endpoint health
      args:
        chdir: "{{ cert_dir }}/.."
      changed_when: false

- name: Verify the clients
  hosts: kube_control_plane:kube_node
  gather_facts: false
  vars_files: [vars/main.yml]
  tasks:
    - name: The control plane has a client certificate from the CA
      ansible.builtin.command: >-
        openssl verify -CAfile {{ cert_dir }}/ca.pem -purpose sslclient {{ cert_dir }}/node-{{ inventory_hostname }}.pem
      when: inventory_hostname in groups.kube_control_plane
      changed_when: false

    - name: The CA's key is on no client, and a calico worker has no key at all
      ansible.builtin.find:
        paths: "{{ cert_dir }}"
        patterns: "{{ 'ca-key.pem' if inventory_hostname in groups.kube_control_plane else '*-key.pem' }}"
      register: found
      failed_when: found.matched > 0
