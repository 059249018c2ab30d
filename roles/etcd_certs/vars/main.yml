---
# The plan is made on a member. One with the CA's key comes first, since a renewal needs it.
# If none answers, another host says so, and gets no secret.
etcd_certs_planner_is_member: "{{ etcd_certs_planner in groups.etcd | default([]) }}"
etcd_certs_planner: "{{ (etcd_certs_holders + etcd_certs_playing + etcd_certs_answered + [inventory_hostname]) | first }}"
etcd_certs_playing: "{{ groups.etcd | default([]) | select('in', ansible_play_batch) | list }}"
etcd_certs_holders: "{{ etcd_certs_playing | zip(etcd_certs_playing | map('extract', hostvars, ['etcd_certs_survey', 'holds_ca_key']))
  | selectattr('1') | map('first') | list }}"
etcd_certs_answered: "{{ etcd_certs_others.results | selectattr('answered') | map(attribute='item') | list }}"

etcd_certs_requests: "{{ ansible_play_batch | map('extract', hostvars, 'etcd_certs_request') | map(attribute='request', default='') | list }}"
