---
# Kubespray's cluster.yml with our etcd certificates, then kube_certs.yml. Kubespray is the checkout in
# kubespray_dir, KUBESPRAY_DIR or the working directory, and otherwise the collection.
- name: Make sure that Kubespray's own certificate tasks cannot run
  ansible.builtin.import_playbook: kubespray/{{ 'checkout' if clustercerts_checkout else 'collection' }}.yml
  vars: &find_kubespray
    clustercerts_checkout: >-
      {{ [kubespray_dir | default(''), lookup('env', 'KUBESPRAY_DIR'), '.' if 'roles/etcd/tasks/gen_certs_script.yml' is file else '']
         | select | map('expanduser') | map('realpath') | first | default('') }}

- name: Run Kubespray
  ansible.builtin.import_playbook: >-
    {{ clustercerts_checkout ~ '/playbooks/cluster.yml' if clustercerts_checkout else 'kubernetes_sigs.kubespray.cluster' }}
  vars: *find_kubespray

- name: Renew Kubernetes' certificates
  ansible.builtin.import_playbook: kube_certs.yml
