---
# Kubespray's last play takes this role only for two of its DNS settings, and every task inherits that condition.
- name: End the run, whatever those settings are
  vars:
    dns_mode: coredns
    resolvconf_mode: host_resolvconf
  when: dns_late | default(false)
  block:
    - name: Make the restarts that are still asked for
      ansible.builtin.include_tasks:
        file: ../../control-plane/tasks/restart.yml
        apply:
          tags: always
      tags: always

    - name: Leave Kubernetes' certificates right
      ansible.builtin.include_role:
        name: "{{ (role_path ~ '/../../kube_certs') | realpath }}" # noqa: role-name[path]
        rolespec_validate: false
        apply:
          tags: kube-certs
      register: kubernetes_renewal
      tags: kube-certs

    - name: Let the renewal timers go on
      ansible.builtin.import_tasks: ../../../etcd/tasks/mark.yml
      vars:
        kubespray_is_at_work: false

    - name: Summary
      cert_summary:
      vars:
        # A member that is no node is not in this play.
        kubespray_has_lost: "{{ hostvars[groups.kube_control_plane | first].etcd_lost_hosts | default([]) }}"
      run_once: true # noqa: run-once[task]
      tags: always
