---
# This role stands in for Kubespray's, through a link at playbooks/roles/etcd.
- name: See that a run which stops early leaves a result too
  ansible.builtin.meta: flush_handlers
  when: lookup('watch_run') == 'never'
  tags: always

- name: Check the checkout
  ansible.builtin.import_tasks: check_shape.yml
  vars:
    etcd_kubespray: "{{ playbook_dir | dirname }}"
  tags: [etcd-secrets, upgrade]

- name: Have the renewal timers stand aside
  ansible.builtin.import_tasks: mark.yml
  vars:
    kubespray_is_at_work: true

- name: Manage the certificates
  tags: etcd-secrets
  block:
    - name: Check that Kubespray's own certificate tasks can be turned off
      ansible.builtin.assert:
        that: cert_management == 'none'
        fail_msg: >-
          cert_management is set with -e, so Kubespray would issue certificates over ours.
          hint: set it in the inventory instead, or remove clustercerts with `make uninstall`
        quiet: true
      vars:
        cert_management: none
      run_once: true # noqa: run-once[task]

    # Repairing drift comes before Kubespray's health check, which would fail on it.
    - name: Converge the certificates, and restart what has drifted
      ansible.builtin.import_tasks: certificates.yml
      when: cert_management | default('script') != 'none'

# Kubespray would take a backup and ask for a restart on this fact.
- name: Hide the change from Kubespray's etcd role
  ansible.builtin.set_fact:
    etcd_secret_changed: false
  tags: always

- name: Prepare the members for etcd 3.6
  ansible.builtin.include_tasks:
    file: upgrade.yml
    apply:
      tags: upgrade
  when: etcd_may_be_upgraded
  tags: upgrade

# All that Kubespray's role does on a worker is to read its files. One whose network plugin does not use etcd has none.
- name: See whether this worker has a certificate
  ansible.builtin.stat:
    path: "{{ etcd_cert_dir }}/node-{{ inventory_hostname }}.pem"
    get_checksum: false
    get_mime: false
    get_attributes: false
  when: "'etcd' not in group_names and 'kube_control_plane' not in group_names"
  register: etcd_worker_cert
  tags: [etcd-secrets, control-plane, network]

- name: Run Kubespray's etcd role without its certificate tasks and its restarts
  ansible.builtin.import_role:
    name: etcd/kubespray # noqa: role-name[path]
  when: etcd_worker_cert.stat.exists | default(true) and not (ansible_check_mode and etcd_is_new_client)

- name: Let Kubespray take its backup
  ansible.builtin.meta: flush_handlers
  tags: upgrade

# Not a handler: a notification is lost when a run fails, and drift is not.
- name: Restart the members that have not loaded what Kubespray wrote
  ansible.builtin.include_tasks:
    file: restart.yml
    apply:
      tags: upgrade
  when: etcd_is_set_up_here
  tags: upgrade

- name: Tell Kubespray's later plays whether certificates changed, and our summary who is lost
  ansible.builtin.set_fact:
    etcd_secret_changed: "{{ etcd_files_changed | default(false) }}"
    etcd_lost_hosts: "{{ etcd_lost_hosts | default([]) | union(ansible_play_hosts_all | difference(ansible_play_hosts)) }}"
  tags: always

- name: Let the renewal timers go on, if no later role will
  ansible.builtin.import_tasks: mark.yml
  vars:
    kubespray_is_at_work: false
  when: kubespray_ends_with_preinstall is not defined
