---
# Example Prometheus rules for report.prom, `clustercerts audit --format prom` and the timer's metrics. See audit.md and timer.md.
groups:
  - name: clustercerts
    rules:
      # Kubespray never renews the kubelet's self-signed certificate, and nothing can verify it.
      - alert: CertificateEndsWithin14Days
        expr: x509_cert_not_after{kind!~"kubelet self-signed|root's kubeconfig"} - time() < 14 * 86400
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.filepath }} on {{ $labels.cluster }}/{{ $labels.host }} has ended, or ends within 14 days"

      - alert: CertificateEndsWithin30Days
        expr: x509_cert_not_after - time() < 30 * 86400
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.filepath }} on {{ $labels.cluster }}/{{ $labels.host }} has ended, or ends within 30 days"

      - alert: CertificateNotLoaded
        expr: clustercerts_drift == 1
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.process }} on {{ $labels.cluster }}/{{ $labels.host }} has not loaded its certificate files"

      - alert: CertificateUseUnknown
        expr: clustercerts_drift_unknown == 1
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.process }} on {{ $labels.cluster }}/{{ $labels.host }} is stopped, or could not be compared with its files"

      - alert: CertificateAuditCritical
        expr: clustercerts_findings{severity="critical"} > 0
        labels:
          severity: critical
        annotations:
          summary: "The audit has critical findings on {{ $labels.cluster }}/{{ $labels.host }}; its report gives the fix"

      - alert: CertificateAuditStale
        expr: time() - clustercerts_audit_timestamp_seconds > 2 * 86400 or absent(clustercerts_audit_timestamp_seconds)
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "No certificate audit has run for two days{{ with $labels.cluster }} on {{ . }}{{ end }}"

      # The timer runs daily. A host on which it has never succeeded reports 0, and one whose clock was ahead a time to come.
      - alert: CertificateRenewalHasNotSucceeded
        expr: abs(time() - clustercerts_renewal_last_success_timestamp_seconds) > 2 * 86400
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "Renewal has not succeeded on {{ $labels.cluster }}/{{ $labels.host }} for two days; see journalctl -u clustercerts-renew"
