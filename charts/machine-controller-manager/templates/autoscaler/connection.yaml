{{- /* How the standard autoscaler reaches mcm-autoscaler, and who else may reach the pod. */}}
{{- $it := include "mcm.autoscaler" . | fromYaml }}
{{- if and $it.enabled (not .Values.target.rbacOnly) }}
apiVersion: v1
metadata:
  {{- include "mcm.autoscaler.metadata" . | nindent 2 }}
{{- if $it.runsStandard }}
kind: ConfigMap
data:
  cloud-config.yaml: |
    address: 127.0.0.1:8086
{{- else }}
kind: Service
spec:
  selector:
    {{- include "mcm.autoscaler.selectorLabels" . | nindent 4 }}
  ports:
    - {name: grpc, port: 8086}
{{- end }}
{{- $policy := .Values.networkPolicy }}
{{- if $policy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "mcm.autoscaler.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "mcm.autoscaler.selectorLabels" . | nindent 6 }}
  policyTypes: [Ingress{{ if $policy.egress }}, Egress{{ end }}]
  {{- $rules := list }}
  {{- with $policy.metricsFrom }}
  {{- $rules = append $rules (dict "from" . "ports" (list (dict "port" "metrics") (dict "port" "ca-metrics"))) }}
  {{- end }}
  {{- if not $it.runsStandard }}{{ $rules = append $rules (dict "ports" (list (dict "port" 8086))) }}{{ end }}
  {{- range $field, $value := dict "ingress" $rules "egress" $policy.egress }}
  {{- if $value }}
  {{- dict $field $value | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
{{- end }}
{{- end }}
