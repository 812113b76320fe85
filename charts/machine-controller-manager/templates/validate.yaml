{{- /* Values that are each valid, and do not work together. */}}
{{- $on := .Values.controllers }}
{{- $provider := .Values.provider }}
{{- $target := .Values.target }}
{{- if not (include "mcm.controllers" .) }}
{{- fail "controllers: turn on at least one" }}
{{- end }}
{{- if and $on.machine (not (or $provider.endpoint $provider.builtIn $target.rbacOnly)) }}
{{- fail "set provider.endpoint; or provider.builtIn=true for an extension's image; or controllers.machine=false to leave Machines to another process" }}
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
{{- /* The roles, probes and volumes follow these values, and would not follow the flags. */}}
{{- $values := dict "namespace" "the release's namespace" "controllers" "controllers" "leader-elect" "leaderElection" "port" "metrics.port" "control-kubeconfig" "target" "target-kubeconfig" "target" }}
{{- range .Values.extraArgs }}
{{- $flag := splitList "=" . | first | trimPrefix "--" | replace "_" "-" }}
{{- with get $values $flag }}
{{- fail (printf "extraArgs: --%s is set through %s" $flag .) }}
{{- end }}
{{- end }}
