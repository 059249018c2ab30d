---
- name: Install certificates and repair kubeconfigs
  kube_cert:
    work: "{{ kube_certs_host.work }}"
    deliveries: "{{ kube_certs_deliveries | selectattr('host', '==', inventory_hostname) | map(attribute='delivery') }}"
  when: kube_certs_host.work is defined
