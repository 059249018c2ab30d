---
argument_specs:
  main:
    short_description: Audit every certificate, write the reports, and fail if anything is critical
    description:
      - Run it on the members, the control planes and the workers together. It changes nothing on them.
      - It reads Kubespray's variables and those of the roles etcd_certs and kube_certs, so it calls due what they would renew.
    options:
      cert_audit_output_dir:
        description: >-
          The controller's directory for the three reports, by default C(cert-audit) in the working directory.
          It gets those of the latest audit, and a directory for each cluster's.
        type: str
      cert_audit_fail_on:
        description: The verdict from which the run fails, C(critical) or C(warning), or C(never). By default, C(critical).
        type: raw
