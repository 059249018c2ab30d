---
cert_audit_output_dir: cert-audit
cert_audit_fail_on: critical
