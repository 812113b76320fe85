{{- if and .Values.podDisruptionBudget.enabled (not .Values.target.rbacOnly) }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "mcm.metadata" . | nindent 2 }}
spec:
  {{- /* Anything stricter could block the controller's drain of its own node. */}}
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "mcm.selectorLabels" . | nindent 6 }}
{{- end }}
