---
etcd_systems_without_useradd: [Flatcar, Flatcar Container Linux by Kinvolk, ClearLinux]

# Kubespray's role reads a client's files even in check mode, which has not written them.
etcd_is_new_client: "{{ 'etcd' not in group_names and certs_round_prepared.certificates.node.serial_before | default(none) == '' }}"

etcd_is_set_up_here: "{{ 'etcd' in group_names and (etcd_cluster_setup | bool or etcd_events_cluster_setup | bool) }}"
etcd_may_be_upgraded: "{{ 'etcd' in group_names and etcd_cluster_setup | bool and etcd_version | replace('v', '') is version('3.6', '>=') }}"

etcd_turns: "{{ groups.etcd | select('in', ansible_play_batch) | map('extract', hostvars) | map(attribute='etcd_pending_restarts.turns', default=[])
  | flatten | sort(attribute='rank') }}"
