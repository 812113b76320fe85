{{- $it := include "mcm.autoscaler" . | fromYaml }}
{{- if $it.enabled }}
{{- $target := .Values.target }}
{{- if not $target.enabled }}
{{- fail "target.enabled=false rules out autoscaler.enabled" }}
{{- end }}
{{- if not $target.rbacOnly }}
{{- if ne (empty $target.kubeconfigSecret.name) (empty $it.targetSecret) }}
{{- fail "set both target.kubeconfigSecret.name and autoscaler.target.kubeconfigSecret.name, or neither: the autoscaler has its own identity in the target cluster" }}
{{- end }}
{{- if and $it.runsStandard $it.targetSecret (not $it.standard.image) }}
{{- fail "with a separate target cluster, set autoscaler.clusterAutoscaler.image to the image for that cluster's minor version" }}
{{- end }}
{{- if and (not $it.runsStandard) (not $it.server.tlsSecret) }}
{{- fail "autoscaler.clusterAutoscaler.enabled=false needs autoscaler.tlsSecret, because whoever connects can delete Machines" }}
{{- end }}
{{- if and $it.runsStandard $it.server.tlsSecret }}
{{- fail "autoscaler.tlsSecret needs autoscaler.clusterAutoscaler.enabled=false: within one pod, the two talk on loopback" }}
{{- end }}
{{- end }}
{{- $values := dict "namespace" "the release's namespace" "control-kubeconfig" "autoscaler.target" "target-kubeconfig" "autoscaler.target" "listen" "autoscaler.clusterAutoscaler.enabled" "port" "the chart" }}
{{- include "mcm.requireFlags" (list "autoscaler.extraArgs" $it.server.extraArgs "--gpu-label=example.com/gpu" $values) }}
{{- $values = dict "namespace" "the release's namespace" "kubeconfig" "autoscaler.target" "cloud-provider" "the chart" "cloud-config" "the chart" "address" "the chart" }}
{{- include "mcm.requireFlags" (list "autoscaler.clusterAutoscaler.extraArgs" $it.standard.extraArgs "--scan-interval=10s" $values) }}
{{- end }}
