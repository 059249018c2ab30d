---
# The plan is made on a member. One with the CA's key comes first, since a renewal needs it.
# If none answers, another host says so, and the plugin gives it no secret.
etcd_certs_planner: >-
  {% set playing = groups.etcd | default([]) | select('in', ansible_play_batch) | list -%}
  {% set holds_key = playing | map('extract', hostvars, ['etcd_certs_survey', 'holds_ca_key']) -%}
  {{ (playing | zip(holds_key) | selectattr('1') | map('first') | list or playing
      or lookup('vars', 'etcd_certs_outside') | selectattr('answered') | map(attribute='item') | list or [inventory_hostname]) | first }}

# What an earlier play registered may be about hosts that are in this one.
etcd_certs_outside: "{{ etcd_certs_others.results | default([]) | rejectattr('item', 'in', ansible_play_hosts_all) | list }}"
