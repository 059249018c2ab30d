---
# A member that answered, from within the play if there is one. A worker is never trusted with the plan.
etcd_certs_answered: "{{ etcd_certs_others.results | selectattr('answered') | map(attribute='item') | list }}"
etcd_certs_planner: "{{ (groups.etcd | default([]) | select('in', ansible_play_batch) | list + etcd_certs_answered + [inventory_hostname]) | first }}"

etcd_certs_requests: "{{ ansible_play_batch | map('extract', hostvars, 'etcd_certs_request') | map(attribute='request', default='') | list }}"
