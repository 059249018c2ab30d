---
# As cluster.yml, for Kubespray's upgrade. It also renews whatever the upgrade left with its old dates.
- name: Read the inventory
  ansible.builtin.import_playbook: inventory.yml

- name: Make sure that Kubespray's own certificate tasks cannot run
  ansible.builtin.import_playbook: kubespray/{{ 'checkout' if clustercerts_checkout else 'collection' }}.yml
  vars: &find_kubespray
    clustercerts_checkout: >-
      {{ [kubespray_dir | default(''), lookup('env', 'KUBESPRAY_DIR'), '.' if 'roles/etcd/tasks/gen_certs_script.yml' is file else '']
         | select | map('expanduser') | map('realpath') | first | default('') }}

- name: Note the certificates from before the upgrade
  hosts: k8s_cluster
  gather_facts: false
  strategy: linear
  tags: kube-certs
  tasks:
    - name: Read their serials
      ansible.builtin.import_role:
        name: kube_certs
        tasks_from: before_upgrade.yml
        rolespec_validate: false

# A checkout without the link is not even read, so that the refusal above is what its user sees.
- name: Run Kubespray
  ansible.builtin.import_playbook: >-
    {{ 'kubernetes_sigs.kubespray.upgrade_cluster' if not clustercerts_checkout
       else clustercerts_checkout ~ '/playbooks/upgrade_cluster.yml' if (clustercerts_checkout ~ '/playbooks/roles/etcd') is directory
       else 'kubespray/checkout.yml' }}
  vars: *find_kubespray

- name: End the run
  ansible.builtin.import_playbook: kubespray/after.yml
