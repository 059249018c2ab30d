---
# One host runs these for all, so its failure must stop the others too.
- name: Restart etcd and its API servers
  any_errors_fatal: true
  block:
    - name: Restart the members that cannot be rolled
      etcd_revive:
        service: "{{ item.service }}"
        env_file: "{{ item.env_file }}"
        client_url: "{{ item.client_url }}"
        peer_url: "{{ item.peer_url }}"
        restart_command: "{{ item.restart_command }}"
      delegate_to: "{{ item.host }}"
      loop: "{{ etcd_certs_plan.revivals }}"
      loop_control:
        label: "{{ item.service }}"

    - name: Wait for them
      etcd_wait:
        service: "{{ item.service }}"
        env_file: "{{ item.env_file }}"
        client_url: "{{ item.client_url }}"
        peer_url: "{{ item.peer_url }}"
        restart_command: "{{ item.restart_command }}"
        timeout: "{{ item.timeout }}"
        replaces: "{{ item.pid }}"
      delegate_to: "{{ item.host }}"
      loop: "{{ etcd_certs_plan.revivals }}"
      loop_control:
        label: "{{ item.service }}"

    - name: Roll the members that have drifted
      ansible.builtin.include_role:
        name: etcd_restart
      vars:
        etcd_restart_members: "{{ etcd_certs_plan.restarts }}"
      when: etcd_certs_plan.restarts | length > 0

    - name: Take the API servers in turn
      ansible.builtin.include_tasks: api_server.yml
      loop: "{{ etcd_certs_plan.api_servers }}"
      loop_control:
        loop_var: etcd_certs_api_server
        label: "{{ etcd_certs_api_server.host }}"
