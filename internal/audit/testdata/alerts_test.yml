---
rule_files: [../../../docs/alerts.yml]
evaluation_interval: 10m
tests:
  - interval: 1m
    input_series:
      - { series: 'x509_cert_not_after{host="soon", kind="apiserver"}', values: 864000+0x100 }
      - { series: 'x509_cert_not_after{host="later", kind="apiserver"}', values: 1728000+0x100 }
      - { series: 'x509_cert_not_after{host="stock", kind="kubelet self-signed"}', values: 1+0x100 }
      - { series: 'x509_cert_not_after{host="fine", kind="apiserver"}', values: 8640000+0x100 }
      - { series: 'clustercerts_drift{host="drifted"}', values: 1+0x100 }
      - { series: 'clustercerts_drift{host="fine"}', values: 0+0x100 }
      - { series: 'clustercerts_drift_unknown{host="stopped"}', values: 1+0x100 }
      - { series: 'clustercerts_findings{host="broken", severity="critical"}', values: 2+0x100 }
      - { series: 'clustercerts_findings{host="fine", severity="info"}', values: 1+0x100 }
    promql_expr_test:
      - expr: count by (alertname, host) (ALERTS{alertstate="firing"})
        eval_time: 80m
        exp_samples:
          - { labels: '{alertname="CertificateEndsWithin14Days", host="soon"}', value: 1 }
          - { labels: '{alertname="CertificateEndsWithin30Days", host="soon"}', value: 1 }
          - { labels: '{alertname="CertificateEndsWithin30Days", host="later"}', value: 1 }
          - { labels: '{alertname="CertificateEndsWithin30Days", host="stock"}', value: 1 }
          - { labels: '{alertname="CertificateNotLoaded", host="drifted"}', value: 1 }
          - { labels: '{alertname="CertificateUseUnknown", host="stopped"}', value: 1 }
          - { labels: '{alertname="CertificateAuditCritical", host="broken"}', value: 1 }
          - { labels: '{alertname="CertificateAuditStale"}', value: 1 }
  - interval: 5m
    input_series:
      - { series: 'clustercerts_renewal_last_success_timestamp_seconds{host="never"}', values: 0+0x720 }
      - { series: 'clustercerts_renewal_last_success_timestamp_seconds{host="missed one day"}', values: 86400+0x720 }
      - { series: 'clustercerts_renewal_last_success_timestamp_seconds{host="ahead"}', values: 31536000+0x720 }
      - { series: 'clustercerts_renewal_last_success_timestamp_seconds{host="fine"}', values: 0+300x720 }
    promql_expr_test:
      - expr: count by (host) (ALERTS{alertstate="firing", alertname="CertificateRenewalHasNotSucceeded"})
        eval_time: 50h
        exp_samples:
          - { labels: '{host="never"}', value: 1 }
          - { labels: '{host="ahead"}', value: 1 }
