---
# Both scenarios tell one story: issue, start etcd, add a CA on disk, roll it in.
# They differ in their hosts, which their create.yml makes.
prerun: false

ansible:
  cfg:
    defaults:
      display_skipped_hosts: false
  env:
    LAB_DIR: ${MOLECULE_EPHEMERAL_DIRECTORY}/lab
  executor:
    backend: ansible-playbook
    args:
      ansible_playbook:
        - --inventory=${MOLECULE_EPHEMERAL_DIRECTORY}/lab/inventory/hosts.yml
  playbooks:
    converge: ../common/converge.yml
    side_effect: ../common/side_effect.yml
    verify: ../common/verify.yml
    destroy: ../common/destroy.yml

scenario:
  create_sequence: [create]
  destroy_sequence: [destroy]
  test_sequence:
    - destroy
    - create
    - converge
    - idempotence
    - side_effect
    - converge
    - idempotence
    - verify
    - destroy
