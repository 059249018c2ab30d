---
argument_specs:
  main:
    short_description: Install the timer with which members and control planes renew their own certificates
    description:
      - It also stores the variables that the roles etcd_certs and kube_certs read. The module checks every value.
    options:
      renew_timer_state:
        description: C(present) by default. C(absent) removes the timer and all of its files.
        type: str
        choices: [present, absent]
      renew_timer_schedule:
        description: When it runs besides at boot, as systemd's OnCalendar in quotes. By default daily from 03:00, ten minutes apart for each host.
        type: str
      renew_timer_metrics_dir:
        description: The directory of node_exporter's text file collector. By default C(/var/lib/clustercerts).
        type: path
