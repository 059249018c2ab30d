---
argument_specs:
  main:
    short_description: Say in a few lines what the clustercerts tasks of this run did, or would do
    options:
      certs_cluster_name:
        description: The cluster's name in reports and results, and the metrics' label C(cluster). By default, that of the inventory's directory.
        type: str
      certs_result_file:
        description: A file on the controller that gets the run's result as JSON.
        type: str
      certs_fail_if_pending:
        description: In check mode, fail if a real run would change anything. False by default.
        type: bool
