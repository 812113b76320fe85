{{- /* Helm never upgrades what is in a chart's crds/ folder, so these are templates. */}}
{{- if and .Values.crds.install (not .Values.target.rbacOnly) }}
{{- range $path, $_ := .Files.Glob "files/crds/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- /* Deleting a CRD would delete every Machine, and with it every VM. */}}
{{- $metadata := dict "annotations" (dict "helm.sh/resource-policy" "keep") "labels" (include "mcm.labels" $ | fromYaml) }}
---
{{ merge $crd (dict "metadata" $metadata) | toYaml }}
{{- end }}
{{- end }}
