---
- name: Add or remove the guard in the inventory
  inventory_guard:
    inventory: "{{ kubespray_inventory | default('') }}"
    record: "{{ shim_links ~ '/.guarded-inventories' if shim_has_checkout else '' }}"
    state: "{{ shim_state }}"
  register: shim_guard

- name: Say why there is no guard
  ansible.builtin.debug:
    msg: >-
      {{ shim_guard.by_hand | join(', ') ~ ' sets cert_management to something other than script, so it gets no guard.'
         if shim_guard.by_hand else
         'Recommended: add INVENTORY=path (for install.yml, -e kubespray_inventory=path), so that a guard stops Kubespray if the link is lost.' }}
  when: shim_state == 'present' and (shim_guard.by_hand | length > 0 or shim_guard.guarded | length == 0)

- name: Say which inventories have lost their guard
  ansible.builtin.debug:
    msg: "No guard is left in {{ shim_guard.unguarded | join(', ') }}."
  when: shim_state == 'absent' and shim_guard.unguarded | length > 0
