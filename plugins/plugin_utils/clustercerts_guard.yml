# BEGIN clustercerts guard. It stops Kubespray wherever Kubespray would make etcd's certificates itself.
# `make uninstall` removes it.
cert_management: >-
  {{ 'script' if clustercerts_is_reading is defined
     or (playbook_dir ~ '/roles/etcd/../etcd_certs') is directory and '/ansible_collections/kubernetes_sigs/' not in playbook_dir
     else undef(hint="clustercerts manages this cluster's certificates, but this Kubespray would use its own tasks."
       ~ " hint: run `make install KUBESPRAY_DIR=...` in clustercerts; with Kubespray's collection, run clustercerts' cluster.yml;"
       ~ " to go back to stock, run `make uninstall INVENTORY=...`") }}
# END clustercerts guard
