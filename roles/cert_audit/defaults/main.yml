---
cert_audit_output_dir: cert-audit
