---
- name: Run python -m lab {{ lab_action }}
  ansible.builtin.command:
    argv: "{{ [ansible_playbook_python, '-m', 'lab', lab_action, lookup('env', 'LAB_DIR')] + lab_hosts | default([]) }}"
  environment:
    PYTHONPATH: "{{ playbook_dir }}/../../test"
  changed_when: true
