{{- if and .Values.metrics.dashboard.enabled (not .Values.target.rbacOnly) }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Values.name }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "mcm.labels" . | nindent 4 }}
    {{- with .Values.metrics.dashboard.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
data:
  machine-controller-manager.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
