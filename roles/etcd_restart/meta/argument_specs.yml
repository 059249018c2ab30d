---
argument_specs:
  main:
    short_description: Restart the etcd members that have drifted, one at a time, and stop at the first failure
    options:
      etcd_restart_members:
        description:
          - The members in the order to take them, which etcd_certs supplies with each cluster's leader last.
          - Each has C(host), and may have any of the options of etcd_restart_if_drift that this role passes on, such as C(service) and C(restart).
        type: list
        elements: dict
        required: true
