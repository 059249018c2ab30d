---
- name: Install certificates and repair kubeconfigs
  kube_cert:
    work: "{{ kube_certs_host.work }}"
    certificates: "{{ kube_certs_deliveries | selectattr('host', '==', inventory_hostname) | map(attribute='certificates') }}"
    sealed: "{{ kube_certs_deliveries | selectattr('host', '==', inventory_hostname) | map(attribute='sealed') }}"
  when: kube_certs_host.work is defined
