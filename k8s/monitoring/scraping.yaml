apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: shardflight
spec:
  selector:
    matchExpressions: [{key: shardflight/server, operator: Exists}]
  podMetricsEndpoints:
    - port: flight-admin
      path: /metrics
      interval: 30s
      relabelings:
        - {action: replace, targetLabel: job, replacement: shardflight}
