{{/* Its values, flat. After `helm upgrade --reuse-values` from a release without them, any may be absent. */}}
{{- define "mcm.autoscaler" -}}
{{- $given := .Values.autoscaler | default dict }}
enabled: {{ dig "enabled" false $given }}
name: {{ .Values.name | trunc 52 | trimSuffix "-" }}-autoscaler
runsStandard: {{ dig "clusterAutoscaler" "enabled" true $given }}
standard: {{ dig "clusterAutoscaler" dict $given | toJson }}
server: {{ pick $given "image" "extraArgs" "resources" "tlsSecret" | toJson }}
targetSecret: {{ dig "target" "kubeconfigSecret" "name" "" $given | quote }}
targetKubeconfig: /var/run/secrets/mcm/target/{{ dig "target" "kubeconfigSecret" "key" "kubeconfig" $given }}
subjects: {{ dig "target" "subjects" list $given | toJson }}
{{- end }}

{{/* They differ from the controller's, so that its Service, budget and alerts do not take this pod for one of its own. */}}
{{- define "mcm.autoscaler.selectorLabels" -}}
app.kubernetes.io/name: mcm-autoscaler
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "mcm.autoscaler.labels" -}}
{{ include "mcm.labelsWith" (list . (include "mcm.autoscaler.selectorLabels" . | fromYaml)) }}
{{- end }}

{{- define "mcm.autoscaler.metadata" -}}
name: {{ (include "mcm.autoscaler" . | fromYaml).name }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "mcm.autoscaler.labels" . | nindent 2 }}
{{- end }}
