---
argument_specs:
  main:
    short_description: Kubespray's etcd role, with clustercerts doing the certificates and the restarts
    description: It works only through the link that playbooks/install.yml makes in a Kubespray checkout. See etcd_certs for the variables.
    options: {}
