{{- $it := include "mcm.autoscaler" . | fromYaml }}
{{- if and $it.enabled (not .Values.target.rbacOnly) }}
{{- $image := .Values.image }}
{{- $beside := include "mcm.siblingRepository" (list . "mcm-autoscaler") }}
{{- $mounts := list }}
{{- if $it.targetSecret }}{{ $mounts = list (dict "name" "target" "mountPath" (dir $it.targetKubeconfig) "readOnly" true) }}{{ end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "mcm.autoscaler.metadata" . | nindent 2 }}
spec:
  replicas: 1
  selector:
    matchLabels:
      {{- include "mcm.autoscaler.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "mcm.autoscaler.labels" . | nindent 8 }}
    spec:
      serviceAccountName: {{ $it.name }}
      {{- with .Values.podSecurityContext }}
      securityContext:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- /* Never the host's network, where loopback is everyone's. */}}
      {{- range $field, $value := pick .Values "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- if $value }}
      {{- dict $field $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      containers:
        - name: mcm-autoscaler
          image: {{ $it.server.image | default (printf "%s:%s" $beside ($image.tag | default .Chart.AppVersion)) | quote }}
          imagePullPolicy: {{ $image.pullPolicy }}
          args:
            - --namespace={{ .Release.Namespace }}
            - --logging-format={{ .Values.log.format }}
            {{- if $it.targetSecret }}
            - --control-kubeconfig=inClusterConfig
            - --target-kubeconfig={{ $it.targetKubeconfig }}
            {{- end }}
            {{- if $it.runsStandard }}
            - --listen=127.0.0.1:8086
            {{- else }}
            - --listen=0.0.0.0:8086
            - --tls-cert-file=/var/run/secrets/mcm/tls/tls.crt
            - --tls-private-key-file=/var/run/secrets/mcm/tls/tls.key
            - --client-ca-file=/var/run/secrets/mcm/tls/ca.crt
            {{- end }}
            {{- /* It must see an outage when the controller does. */}}
            {{- range .Values.extraArgs }}
            {{- if hasPrefix "--machine-safety-outage-" (replace "_" "-" .) }}
            - {{ replace "_" "-" . | quote }}
            {{- end }}
            {{- end }}
            {{- range $it.server.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 10260}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          {{- $own := $mounts }}
          {{- if $it.server.tlsSecret }}{{ $own = append $own (dict "name" "tls" "mountPath" "/var/run/secrets/mcm/tls" "readOnly" true) }}{{ end }}
          {{- range $field, $value := dict "resources" $it.server.resources "securityContext" .Values.securityContext "volumeMounts" $own }}
          {{- if $value }}
          {{- dict $field $value | toYaml | nindent 10 }}
          {{- end }}
          {{- end }}
        {{- if $it.runsStandard }}
        {{- $version := printf "v%s.%s.0" .Capabilities.KubeVersion.Major (regexFind `^[0-9]+` .Capabilities.KubeVersion.Minor) }}
        - name: cluster-autoscaler
          image: {{ $it.standard.image | default (printf "%s:%s" (include "mcm.siblingRepository" (list . "cluster-autoscaler")) $version) | quote }}
          imagePullPolicy: {{ $image.pullPolicy }}
          command: [/cluster-autoscaler]
          args:
            - --cloud-provider=externalgrpc
            - --cloud-config=/etc/cluster-autoscaler/cloud-config.yaml
            - --namespace={{ .Release.Namespace }}
            - --logging-format={{ .Values.log.format }}
            {{- /* A pool that was out of capacity may be left below its least size. */}}
            - --enforce-node-group-min-size=true
            {{- /* It would otherwise plan with an empty pool's last Node for ever, whatever the template says by then. */}}
            - --node-info-cache-expire-time=5m
            {{- /* It must wait for a new Node as long as the controller does, or it adds another. */}}
            {{- $taints := list "node.gardener.cloud/critical-components-not-ready" "node.cloudprovider.kubernetes.io/uninitialized" }}
            {{- range .Values.extraArgs }}
            {{- if regexMatch `^--startup[-_]taints=` . }}{{ $taints = splitList "=" . | last | splitList "," | concat $taints }}{{ end }}
            {{- end }}
            {{- range compact $taints }}
            - {{ printf "--startup-taint=%s" . | quote }}
            {{- end }}
            {{- if $it.targetSecret }}
            - --kubeconfig={{ $it.targetKubeconfig }}
            {{- end }}
            {{- range $it.standard.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: ca-metrics, containerPort: 8085}
          livenessProbe:
            httpGet: {path: /health-check, port: ca-metrics}
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          {{- $own = append $mounts (dict "name" "config" "mountPath" "/etc/cluster-autoscaler" "readOnly" true) }}
          {{- range $field, $value := dict "resources" $it.standard.resources "securityContext" .Values.securityContext "volumeMounts" $own }}
          {{- if $value }}
          {{- dict $field $value | toYaml | nindent 10 }}
          {{- end }}
          {{- end }}
        {{- end }}
      volumes:
        {{- if $it.runsStandard }}
        - name: config
          configMap: {name: {{ $it.name }}}
        {{- end }}
        {{- range $volume, $secret := dict "target" $it.targetSecret "tls" $it.server.tlsSecret }}
        {{- if $secret }}
        - name: {{ $volume }}
          secret: {secretName: {{ quote $secret }}}
        {{- end }}
        {{- end }}
{{- end }}
