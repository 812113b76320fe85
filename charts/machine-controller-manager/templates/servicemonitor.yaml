{{- $monitor := .Values.metrics.serviceMonitor }}
{{- if and $monitor.enabled (not .Values.target.rbacOnly) }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "mcm.metadata" . | nindent 2 }}
    {{- with $monitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "mcm.selectorLabels" . | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ $monitor.interval }}
      {{- /* Or the series' own namespace label would become exported_namespace. */}}
      honorLabels: true
{{- end }}
