---
# Real hosts with systemd and sshd. Needs root.
# The settings are in ../config.yml.
scenario:
  name: systemd
