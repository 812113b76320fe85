{{/* The volume with what the bridge's cloud needs beside a class's Secret, if it needs any. */}}
{{- define "mcm.bridgeVolume" -}}
{{- $bridge := .Values.provider.bridge | default "" }}
{{- if eq $bridge "azure" }}
name: workload-identity
projected:
  sources:
    - serviceAccountToken: {path: token, audience: "api://AzureADTokenExchange", expirationSeconds: 3600}
{{- else if eq $bridge "ironcore-metal" }}
name: metal
secret: {secretName: metal-kubeconfig}
{{- end }}
{{- end }}

{{/* The provider's container, as YAML: the bridge's if there is one, under what provider.sidecar sets. */}}
{{- define "mcm.sidecar" -}}
{{- $container := dict "name" "provider" }}
{{- $given := deepCopy (.Values.provider.sidecar | default dict) }}
{{- with .Values.provider.bridge }}
{{- $image := $.Values.image }}
{{- $repository := include "mcm.siblingRepository" (list $ (printf "mcm-bridge-%s" .)) }}
{{- $_ := set $container "image" (printf "%s:%s" $repository ($image.tag | default $.Chart.AppVersion)) }}
{{- $_ := set $container "imagePullPolicy" $image.pullPolicy }}
{{- $_ := set $container "terminationMessagePolicy" "FallbackToLogsOnError" }}
{{- $_ := set $container "resources" (dict "requests" (dict "cpu" "10m" "memory" "64Mi")) }}
{{- $check := dict "command" (list "/machine-controller-manager" "--check-health") }}
{{- $_ := set $container "livenessProbe" (dict "exec" $check "periodSeconds" 20 "timeoutSeconds" 5) }}
{{- with include "mcm.bridgeVolume" $ | fromYaml }}
{{- $mount := dict "name" .name "mountPath" (printf "/var/run/secrets/mcm/%s" .name) "readOnly" true }}
{{- $_ := set $given "volumeMounts" (prepend ($given.volumeMounts | default list) $mount) }}
{{- end }}
{{- end }}
{{- include "mcm.container" (list . (mergeOverwrite $container $given)) }}
{{- end }}
