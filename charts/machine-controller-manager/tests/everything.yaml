# Values that turn every option on, for `make lint` and the tests. hostNetwork is left out, as a restricted pod
# cannot have it, and the autoscaler, which is checked on top of these.
image:
  digest: sha256:0000000000000000000000000000000000000000000000000000000000000000
imagePullSecrets: [{name: pull}]
provider:
  endpoint: https://localhost:8443
  caSecret: {name: provider}
  tokenSecret: {name: provider}
  sidecar:
    image: provider:1
    securityContext: {readOnlyRootFilesystem: false}
controllers: {taintEviction: true}
admissionPolicy: {enabled: true}
rbac: {surge: true}
serviceAccount:
  annotations: {example.com/role: machines}
commonLabels: {example.com/owner: platform}
deploymentAnnotations: {example.com/note: controller}
replicas: 2
flowSchema: {enabled: true}
log: {format: json, verbosity: 4}
extraArgs: [--machine-drain-timeout=1h]
extraEnv: [{name: NO_PROXY, value: localhost}]
extraVolumeMounts: [{name: scratch, mountPath: /tmp}]
extraVolumes: [{name: scratch, emptyDir: {}}]
initContainers: [{name: prepare, image: "prepare:1", volumeMounts: [{name: scratch, mountPath: /tmp}]}]
dnsPolicy: Default
dnsConfig: {options: [{name: ndots, value: "1"}]}
podAnnotations: {example.com/note: machines}
podLabels: {example.com/team: nodes}
priorityClassName: system-cluster-critical
nodeSelector: {example.com/role: system}
tolerations: [{key: example.com/system, operator: Exists}]
topologySpreadConstraints: [{maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: ScheduleAnyway}]
podDisruptionBudget: {enabled: true}
networkPolicy:
  enabled: true
  metricsFrom: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
  egress: [{ports: [{port: 443}, {port: 53, protocol: UDP}]}]
metrics:
  serviceMonitor:
    enabled: true
    labels: {release: monitoring}
    relabelings: [{sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}]
    metricRelabelings: [{sourceLabels: [__name__], regex: rest_client_.*, action: drop}]
  prometheusRule:
    enabled: true
    labels: {release: monitoring}
    runbookUrl: https://wiki.example/runbook
    alerts:
      MachineControllerKeepsFailing: {enabled: true, for: 1h, severity: info, threshold: 0.05, window: 10m}
  dashboard: {enabled: true}
extraObjects:
  - {apiVersion: v1, kind: Secret, metadata: {name: "{{ .Release.Name }}-boot"}, stringData: {userData: "#!/bin/sh"}}
  - |
    apiVersion: v1
    kind: LimitRange
    metadata: {name: {{ .Values.name }}}
    spec: {limits: [{type: Container, defaultRequest: {cpu: 10m}}]}
