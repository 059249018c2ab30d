---
certs_purge_consulted: "{{ (groups.get('etcd', []) + groups.get('kube_control_plane', []) + groups.get('kube-master', [])) | unique }}"
certs_purge_clients: "{{ etcd_certs_clients | default(hostvars[certs_purge_consulted | first].etcd_certs_clients) | default([]) or [] }}"
