---
- name: Look at the certificates and the processes that use them
  certs_survey:
    of: kube
    goal: "{{ kube_certs_goal }}"
    use: "{{ kube_certs_changes_cas }}"
    # Jinja reads every variable that is named, and this one would walk all groups once for each host.
    objects: "{{ kube_certs_changes_cas and inventory_hostname == lookup('vars', 'kube_certs_first') }}"
  register: kube_certs_survey

- name: Decide
  ansible.builtin.import_tasks: decide.yml
