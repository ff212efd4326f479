apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: caph
  namespace: caph-system
spec:
  groups:
    - name: caph
      rules:
        - alert: CaphDown
          expr: absent(caph_leader == 1)
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: No replica of caph is working.
            description: New nodes stay tainted, and routes and load balancers go stale. Look at the pods in caph-system.

        - alert: CaphReconcileErrors
          expr: sum by (controller) (increase(caph_reconcile_total{result="error"}[10m])) > 0
          for: 20m
          labels: {severity: warning}
          annotations:
            summary: The controller {{ $labels.controller }} keeps failing unexpectedly.
            description: Look for "Reconcile failed" in caph's log.

        - alert: CaphObjectStuck
          expr: max by (kind, object, reason) (caph_not_ready_seconds) > 3600
          labels: {severity: warning}
          annotations:
            summary: The {{ $labels.kind }} {{ $labels.object }} has not been Ready for an hour.
            description: The reason is {{ $labels.reason }}. `caph status` shows the next step.

        # caph seldom repeats a refused login, so the first one, which starts the series, has to count too.
        - alert: CaphCredentialsRefused
          expr: |
            sum by (api) (
              increase(caph_hetzner_requests_total{result=~"(?i)unauthorized|token_readonly"}[1h]) > 0
              or (
                caph_hetzner_requests_total{result=~"(?i)unauthorized|token_readonly"}
                unless caph_hetzner_requests_total offset 1h
              )
            )
          labels: {severity: warning}
          annotations:
            summary: Hetzner's {{ $labels.api }} API refused our credentials in the last hour.
            description: "`kubectl get hetznerclusters -A` shows which cluster. Correct its Secret."

        - alert: CaphBudgetLow
          expr: caph_hcloud_budget_remaining / caph_hcloud_budget_limit < 0.1
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: The Hetzner project {{ $labels.project }} has used over 90% of its hourly requests.
            description: All tools of a project share this budget. caph_hetzner_requests_total shows caph's part.

        - alert: CaphHetznerRequestsFailing
          expr: |
            sum by (api) (increase(caph_hetzner_requests_total{result!~"(?i)ok|.*not_found"}[30m]))
              / sum by (api) (increase(caph_hetzner_requests_total[30m])) > 0.5
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: Most requests to Hetzner's {{ $labels.api }} API fail.
            description: The label `result` of caph_hetzner_requests_total holds Hetzner's error code.
