{{- define "mcm.selectorLabels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "mcm.ownLabels" -}}
{{ include "mcm.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* Takes a list of maps, any of which may be absent. A later one wins. */}}
{{- define "mcm.overlay" -}}
{{- $all := dict }}
{{- range . }}
{{- range $key, $value := . }}{{ $_ := set $all $key $value }}{{ end }}
{{- end }}
{{- toYaml $all }}
{{- end }}

{{- define "mcm.labels" -}}
{{ include "mcm.overlay" (list .Values.commonLabels (include "mcm.ownLabels" . | fromYaml)) }}
{{- end }}

{{/* For an object that others select by its labels. Takes a list: the root, and the labels that they want. */}}
{{- define "mcm.labelsWith" -}}
{{ include "mcm.overlay" (list (include "mcm.labels" (first .) | fromYaml) (last .)) }}
{{- end }}

{{- define "mcm.metadata" -}}
name: {{ .Values.name }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "mcm.labels" . | nindent 2 }}
{{- end }}

{{/* For an object that has no namespace and, unlike a ClusterRole, cannot have a colon in its name. */}}
{{- define "mcm.clusterName" -}}
{{ .Values.name }}.{{ .Release.Namespace }}.{{ .Release.Name }}
{{- end }}

{{- define "mcm.clusterMetadata" -}}
name: {{ include "mcm.clusterName" . }}
labels:
  {{- include "mcm.labels" . | nindent 2 }}
{{- end }}

{{/* Empty for no. Whoever leaves the CRDs to someone else may have no rights outside the namespace. */}}
{{- define "mcm.hasAdmissionPolicy" -}}
{{- $enabled := (.Values.admissionPolicy).enabled }}
{{- if and (kindIs "bool" $enabled | ternary $enabled .Values.crds.install) (not .Values.target.rbacOnly) }}yes{{ end }}
{{- end }}

{{- define "mcm.serviceAccountName" -}}
{{ .Values.serviceAccount.name | default .Values.name }}
{{- end }}

{{- define "mcm.serviceAccountSubject" -}}
- kind: ServiceAccount
  name: {{ include "mcm.serviceAccountName" . }}
  namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{/* A list item for a container of the user's, over the chart's security context. Takes a list: the root, and it. */}}
{{- define "mcm.container" -}}
{{- $defaults := dict "securityContext" (deepCopy ((first .).Values.securityContext | default dict)) }}
{{- mergeOverwrite $defaults (last .) | list | toYaml }}
{{- end }}

{{/* The repository of another image, beside the controller's. Takes a list: the root, and the image's name. */}}
{{- define "mcm.siblingRepository" -}}
{{ regexReplaceAllLiteral `[^/]+$` (first .).Values.image.repository (last .) }}
{{- end }}

{{/* The controllers that run, as --controllers takes them. */}}
{{- define "mcm.controllers" -}}
{{- $names := list }}
{{- range $key, $isOn := .Values.controllers }}
{{- if $isOn }}{{ $names = append $names (eq $key "taintEviction" | ternary "taint-eviction" (lower $key)) }}{{ end }}
{{- end }}
{{- join "," $names }}
{{- end }}

{{- define "mcm.args" -}}
{{- $provider := .Values.provider -}}
- --namespace={{ .Release.Namespace }}
- --controllers={{ include "mcm.controllers" . }}
- --leader-elect={{ .Values.leaderElection }}
- --port={{ .Values.metrics.port }}
- --logging-format={{ .Values.log.format }}
- --v={{ .Values.log.verbosity }}
{{- if not .Values.target.enabled }}
- --control-kubeconfig=inClusterConfig
- --target-kubeconfig=none
{{- else if .Values.target.kubeconfigSecret.name }}
- --control-kubeconfig=inClusterConfig
- --target-kubeconfig=/var/run/secrets/mcm/target/{{ .Values.target.kubeconfigSecret.key }}
{{- end }}
{{- with $provider.endpoint | default (and $provider.bridge "http://127.0.0.1:10270") }}
- {{ printf "--provider-endpoint=%s" . | quote }}
{{- end }}
{{- if $provider.caSecret.name }}
- --provider-ca-file=/var/run/secrets/mcm/provider-ca/{{ $provider.caSecret.key }}
{{- end }}
{{- if $provider.tokenSecret.name }}
- --provider-token-file=/var/run/secrets/mcm/provider-token/{{ $provider.tokenSecret.key }}
{{- end }}
{{- range .Values.extraArgs }}
- {{ quote . }}
{{- end }}
{{- end }}

{{/* Fails with a sentence. Takes a list: the value's path, what was given, and what is wanted. */}}
{{- define "mcm.refuse" -}}
{{- fail (printf "%s is %s, but must be %s." (index . 0) (index . 1 | toRawJson) (index . 2)) }}
{{- end }}

{{/*
Refuses an item that is no flag, or one that the chart sets. Takes a list: the path of the items, the items, an example,
and a map from each such flag to the value that sets it.
*/}}
{{- define "mcm.requireFlags" -}}
{{- $path := index . 0 }}
{{- range $index, $argument := index . 1 }}
{{- if not (hasPrefix "--" $argument) }}
{{- include "mcm.refuse" (list (printf "%s[%d]" $path $index) $argument (printf "a flag with two hyphens and any value in the same item, such as %s" (index $ 2))) }}
{{- end }}
{{- $flag := splitList "=" $argument | first | trimPrefix "--" | replace "_" "-" }}
{{- with get (index $ 3) $flag }}
{{- fail (printf "%s: --%s is set through %s" $path $flag .) }}
{{- end }}
{{- end }}
{{- end }}

{{/* Refuses an entry that is not a string. Takes a list: the map's path, and the map. */}}
{{- define "mcm.requireStrings" -}}
{{- $path := first . }}
{{- $map := last . | default dict }}
{{- if not (kindIs "map" $map) }}
{{- include "mcm.refuse" (list $path $map "a map of strings") }}
{{- end }}
{{- range $key, $value := $map }}
{{- if not (kindIs "string" $value) }}
{{- include "mcm.refuse" (list (printf "%s.%s" $path $key) $value "a string: put it in quotes, or use --set-string") }}
{{- end }}
{{- end }}
{{- end }}
