---
argument_specs:
  main:
    short_description: Remove the timer, the program, the history, the backups and the snapshots, and no credential in use
    options:
      certs_purge_all:
        description: Also delete what a later run or a restore needs, such as the list of retired CAs and old encryption keys. False by default.
        type: bool
