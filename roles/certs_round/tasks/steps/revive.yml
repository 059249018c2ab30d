---
# One host runs these for all, so its failure must stop the others too.
- name: Restart the members all at once
  any_errors_fatal: true
  run_once: true # noqa: run-once[task]
  block:
    - name: Restart the members that cannot take turns
      certs_revive: &member
        service: "{{ item.service }}"
        env_file: "{{ item.env_file }}"
        client_url: "{{ item.client_url }}"
        peer_url: "{{ item.peer_url }}"
        restart_command: "{{ item.restart_command }}"
        timeout: "{{ item.timeout }}"
        replaces: "{{ item.pid }}"
      delegate_to: "{{ item.host }}"
      loop: "{{ certs_round.revivals }}"
      loop_control:
        label: "{{ item.service }}"

    - name: Wait for them
      certs_revive:
        <<: *member
        wait: true
      delegate_to: "{{ item.host }}"
      loop: "{{ certs_round.revivals }}"
      loop_control:
        label: "{{ item.service }}"
