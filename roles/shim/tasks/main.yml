---
- name: Add or remove the links, and the guard
  ansible.builtin.include_tasks: checkout.yml
  when: shim_has_checkout

# Kubespray's collection has no checkout to link into.
- name: Add or remove only the guard
  ansible.builtin.include_tasks: guard.yml
  when: not shim_has_checkout
