---
- name: Summary
  cert_summary:
  run_once: true # noqa: run-once[task]
