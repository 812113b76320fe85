{{- $on := .Values.controllers }}
{{- $provider := .Values.provider }}
{{- $target := .Values.target }}
{{- $metrics := .Values.metrics }}

{{- /* Values of the wrong form. The schema could refuse them, but only by quoting its own rules. */}}
{{- if not (regexMatch `^[a-z]([-a-z0-9]{0,51}[a-z0-9])?$` .Values.name) }}
{{- include "mcm.refuse" (list "name" .Values.name "at most 53 lower-case letters, digits and hyphens, with a letter first and no hyphen last") }}
{{- end }}
{{- if not (regexMatch `^(sha256:[0-9a-f]{64})?$` .Values.image.digest) }}
{{- include "mcm.refuse" (list "image.digest" .Values.image.digest "sha256: followed by 64 lower-case hexadecimal digits, or empty") }}
{{- end }}
{{- if not (regexMatch `^(https://[^@?#]+|http://(localhost|127(\.[0-9]+){3}|\[::1\])(:[0-9]+)?(/[^@?#]*)?)?$` $provider.endpoint) }}
{{- /* A password or token must not end up in a pipeline's log. */}}
{{- $shown := regexReplaceAll `\?.*` (regexReplaceAll `^([a-z]+://)?.*@` $provider.endpoint "${1}...@") "?..." }}
{{- include "mcm.refuse" (list "provider.endpoint" $shown "an https:// URL, or an http:// URL of localhost, 127.x.x.x or [::1], with no user, query or fragment") }}
{{- end }}
{{- if not (has ($provider.bridge | default "") (list "" "azure" "vsphere" "ironcore-metal")) }}
{{- include "mcm.refuse" (list "provider.bridge" $provider.bridge "azure, vsphere, ironcore-metal, or empty") }}
{{- end }}
{{- if and $provider.sidecar (not $provider.bridge) (not (hasKey $provider.sidecar "image")) }}
{{- fail (printf "provider.sidecar has only %s, but must also have an image." (keys $provider.sidecar | sortAlpha | join ", ")) }}
{{- end }}
{{- range $index, $container := .Values.initContainers }}
{{- range list "name" "image" }}
{{- if not (get $container .) }}
{{- fail (printf "initContainers[%d] has no %s, but must have a name and an image." $index .) }}
{{- end }}
{{- end }}
{{- end }}
{{- if not (regexMatch `^([0-9]+[hms])+$` $metrics.serviceMonitor.interval) }}
{{- include "mcm.refuse" (list "metrics.serviceMonitor.interval" $metrics.serviceMonitor.interval "a duration in whole hours, minutes and seconds, such as 30s or 1m30s") }}
{{- end }}
{{- range $path, $map := pick .Values "commonLabels" "deploymentAnnotations" "podLabels" "podAnnotations" "nodeSelector" }}
{{- include "mcm.requireStrings" (list $path $map) }}
{{- end }}
{{- include "mcm.requireStrings" (list "serviceAccount.annotations" .Values.serviceAccount.annotations) }}
{{- range $name, $object := omit $metrics "port" }}
{{- include "mcm.requireStrings" (list (printf "metrics.%s.labels" $name) $object.labels) }}
{{- end }}
{{- $word := `[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?` }}
{{- $wordInWords := "at most 63 letters, digits, hyphens, underscores and dots, with a letter or digit at each end" }}
{{- range $key, $value := .Values.commonLabels }}
{{- if not (regexMatch (printf `^([a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?/)?%s$` $word) $key) }}
{{- include "mcm.refuse" (list "A key of commonLabels" $key (printf "%s, after an optional prefix such as example.com/" $wordInWords)) }}
{{- end }}
{{- if not (regexMatch (printf `^(%s)?$` $word) (toString $value)) }}
{{- include "mcm.refuse" (list (printf "commonLabels.%s" $key) $value $wordInWords) }}
{{- end }}
{{- end }}
{{- /* A mistake in an alert's settings is named even while the PrometheusRule is off. */}}
{{- if $metrics.prometheusRule.alerts }}{{ $_ := include "mcm.alerts" . }}{{ end }}

{{- /* Values that are each valid, and do not work together. */}}
{{- if not (include "mcm.controllers" .) }}
{{- fail "controllers: turn on at least one" }}
{{- end }}
{{- if and $on.machine (not (or $provider.endpoint $provider.bridge $provider.builtIn $target.rbacOnly)) }}
{{- fail "set provider.endpoint or provider.bridge; or provider.builtIn=true for an extension's image; or controllers.machine=false to leave Machines to another process" }}
{{- end }}
{{- if and $provider.bridge (or $provider.endpoint $provider.builtIn (not $on.machine)) }}
{{- fail "provider.bridge rules out provider.endpoint, provider.builtIn and controllers.machine=false" }}
{{- end }}
{{- if and (or $provider.caSecret.name $provider.tokenSecret.name) (not $provider.endpoint) }}
{{- fail "provider.caSecret and provider.tokenSecret need provider.endpoint" }}
{{- end }}
{{- if and (not $target.enabled) (or $on.taintEviction $target.kubeconfigSecret.name $target.rbacOnly) }}
{{- fail "target.enabled=false rules out controllers.taintEviction, target.kubeconfigSecret and target.rbacOnly" }}
{{- end }}
{{- if and (not .Values.leaderElection) (gt (int .Values.replicas) 1) }}
{{- fail "more than one replica needs leaderElection" }}
{{- end }}
{{- if and (.Values.flowSchema).enabled (not .Values.leaderElection) }}
{{- fail "flowSchema.enabled needs leaderElection, as there is no Lease without it" }}
{{- end }}
{{- if and (eq (toString .Values.dnsPolicy) "None") (not (.Values.dnsConfig).nameservers) }}
{{- fail "dnsPolicy=None needs dnsConfig.nameservers" }}
{{- end }}
{{- /* The roles, probes and volumes follow these values, and would not follow the flags. */}}
{{- $values := dict "namespace" "the release's namespace" "controllers" "controllers" "leader-elect" "leaderElection" "port" "metrics.port" "control-kubeconfig" "target" "target-kubeconfig" "target" }}
{{- include "mcm.requireFlags" (list "extraArgs" .Values.extraArgs "--machine-drain-timeout=1h" $values) }}
