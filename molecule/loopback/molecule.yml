---
# No root: hosts are directories, and a restart command stands in for systemd.
# The settings are in ../config.yml.
scenario:
  name: loopback
