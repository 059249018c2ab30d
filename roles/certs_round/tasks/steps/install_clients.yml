---
# After their hosts' own files, with which they may share ca.pem.
- name: Install the declared clients' files
  certs_apply:
    name: "{{ item.name }}"
    work: "{{ item.work }}"
  delegate_to: "{{ item.host }}"
  loop: "{{ certs_round.clients | selectattr('work', 'defined') | list }}"
  loop_control:
    label: "{{ item.name }}"
  when: item.host in ansible_play_batch or item.host not in ansible_play_hosts_all
  run_once: true # noqa: run-once[task]
