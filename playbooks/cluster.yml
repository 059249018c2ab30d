---
# Kubespray's cluster.yml with our certificates, also where there is no link. Kubespray is the checkout in
# kubespray_dir, KUBESPRAY_DIR or the working directory, and otherwise the collection.
- name: Read the inventory
  ansible.builtin.import_playbook: inventory.yml

- name: Make sure that Kubespray's own certificate tasks cannot run
  ansible.builtin.import_playbook: kubespray/{{ 'checkout' if clustercerts_checkout else 'collection' }}.yml
  vars: &find_kubespray
    clustercerts_checkout: >-
      {{ [kubespray_dir | default(''), lookup('env', 'KUBESPRAY_DIR'), '.' if 'roles/etcd/tasks/gen_certs_script.yml' is file else '']
         | select | map('expanduser') | map('realpath') | first | default('') }}

# A checkout without the link is not even read, so that the refusal above is what its user sees.
- name: Run Kubespray
  ansible.builtin.import_playbook: >-
    {{ 'kubernetes_sigs.kubespray.cluster' if not clustercerts_checkout
       else clustercerts_checkout ~ '/playbooks/cluster.yml' if (clustercerts_checkout ~ '/playbooks/roles/etcd') is directory
       else 'kubespray/checkout.yml' }}
  vars: *find_kubespray

- name: End the run
  ansible.builtin.import_playbook: kubespray/after.yml
