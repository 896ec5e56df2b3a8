# Alerts on a fleet of nodes, each scraped at /metrics by a job named "hushfire".
groups:
  - name: hushfire
    rules:
      - alert: HushfireNoNodeReady
        # It also fires if no node answers at all. Remove it where the fleet scales to zero.
        expr: absent(hushfire_ready == 1)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No node is ready for calls.

      - alert: HushfireCallsFailing
        # An unready node answers its probes with 503 too. A function's own failure is a 200.
        expr: |
          sum(rate(hushfire_responses_total{code=~"5.."}[5m]) and ignoring(code) hushfire_ready == 1)
            / sum(rate(hushfire_responses_total[5m])) > 0.05
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of responses are server errors from nodes that are ready."

      - alert: HushfireNodeDown
        expr: up{job="hushfire"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: HushfireNodeNotReady
        expr: hushfire_ready == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} runs but is not ready. Its log says why."

      - alert: HushfireDeploymentsMissing
        expr: hushfire_missing_deployments > 0 or hushfire_lost_deployments > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot serve {{ $value }} of its deployments. Its log says why."

      - alert: HushfireCannotFollow
        expr: rate(hushfire_follow_failures_total[5m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps failing to follow its providers, because of the {{ $labels.source }}."
          description: It serves what it has, but may miss new deployments and withdrawals, and could not replace a VM.

      - alert: HushfireVmsFailing
        expr: increase(hushfire_vm_failures_total[15m]) > 3
        labels: { severity: warning }
        annotations:
          summary: "VMs keep dying, or do not start, on {{ $labels.instance }}."

      - alert: HushfireOverloaded
        expr: rate(hushfire_responses_total{code="429"}[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps turning calls away. Add nodes or vCPUs."
