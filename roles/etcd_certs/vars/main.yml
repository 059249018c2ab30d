---
# The plan is made on a member, never on a worker. One with the CA's key comes first, since a renewal needs it.
etcd_certs_planner: "{{ (etcd_certs_holders + etcd_certs_playing + etcd_certs_answered + [inventory_hostname]) | first }}"
etcd_certs_playing: "{{ groups.etcd | default([]) | select('in', ansible_play_batch) | list }}"
etcd_certs_holders: "{{ etcd_certs_playing | zip(etcd_certs_playing | map('extract', hostvars, ['etcd_certs_survey', 'holds_ca_key']))
  | selectattr('1') | map('first') | list }}"
etcd_certs_answered: "{{ etcd_certs_others.results | selectattr('answered') | map(attribute='item') | list }}"

etcd_certs_requests: "{{ ansible_play_batch | map('extract', hostvars, 'etcd_certs_request') | map(attribute='request', default='') | list }}"
