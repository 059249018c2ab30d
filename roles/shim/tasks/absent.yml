---
- name: Remove the guard
  ansible.builtin.import_tasks: guard.yml

- name: Remove the links
  ansible.builtin.file:
    path: "{{ shim_links }}/{{ item }}"
    state: absent
  loop: "{{ shim_roles | reverse | list }}"

- name: Remove their directory, if it is empty
  ansible.builtin.command:
    argv: [rmdir, "{{ shim_links }}"]
    removes: "{{ shim_links }}"
  register: shim_rmdir
  failed_when: false
  changed_when: shim_rmdir.delta | default(none) is not none and shim_rmdir.rc == 0

- name: Warn about going back to stock
  ansible.builtin.debug:
    msg:
      - "WARNING: run stock Kubespray first with no --limit, because it expects every host's files on the first member."
      - "WARNING: stock Kubespray replaces the CA if the first member lacks ca-key.pem. Check that it is there."
      - "WARNING: finish or roll back a CA rotation before that run."
      - "Unless you have run purge.yml, the hosts still have the timer, the program, backups of keys and snapshots."
