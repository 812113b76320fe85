{{- $policy := .Values.networkPolicy }}
{{- if and $policy.enabled (not .Values.target.rbacOnly) }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "mcm.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "mcm.selectorLabels" . | nindent 6 }}
  policyTypes: [Ingress{{ if $policy.egress }}, Egress{{ end }}]
  {{- with $policy.metricsFrom }}
  ingress:
    - ports:
        - port: metrics
      from:
        {{- toYaml . | nindent 8 }}
  {{- end }}
  {{- with $policy.egress }}
  egress:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
