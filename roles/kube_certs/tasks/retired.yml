---
- name: Try the old credentials on this host's servers
  certs_check:
    of: retired
    etcd_survey: "{{ etcd_certs_survey.survey | default(omit) }}"
    kube_survey: "{{ kube_certs_survey.survey | default(omit) }}"
    record: "{{ certs_job_record }}"
  register: kube_certs_retired

- name: Show what was refused
  ansible.builtin.debug:
    msg: "{{ kube_certs_retired.refused }}"
