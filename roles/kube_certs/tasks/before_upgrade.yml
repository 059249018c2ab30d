---
# Whether a host that is away stops the upgrade is for Kubespray to say.
- name: Read the serials from before the upgrade
  certs_survey:
    of: kube
  register: kube_certs_before_upgrade
  ignore_unreachable: true
  failed_when: false
