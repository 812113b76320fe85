image:
  # Where you pushed the image that `make image` builds, or an extension's image.
  repository: machine-controller-manager
  # Empty: the chart's appVersion.
  tag: ""
  # sha256:... It takes the place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
# As in a pod: a list of {name: SECRET}.
imagePullSecrets: []

provider:
  # Runs a Go provider as the sidecar: azure, vsphere or ironcore-metal. Its image is mcm-bridge-NAME, beside the
  # controller's and with the same tag. Whatever `sidecar` sets is laid over that container.
  bridge: ""
  # The base URL of the HTTP provider. The default image needs it or a bridge. Plain http is for loopback only, that is, a sidecar.
  endpoint: ""
  # True for an extension's image, which has its provider compiled in and needs no endpoint.
  builtIn: false
  # A Secret with the CA certificates that vouch for the endpoint. Without it, those of the image.
  caSecret:
    name: ""
    key: ca.crt
  # A Secret with a bearer token to send to the endpoint.
  tokenSecret:
    name: ""
    key: token
  # A container to run beside the controller. It needs an image. Its name defaults to `provider`, and its security
  # context to `securityContext` below.
  sidecar: {}

# Which controllers run. The roles grant only what these need.
controllers:
  # Machines, with their classes, Secrets and orphan VMs. Turn it off to leave them to a Go provider.
  machine: true
  # MachinePolicies need both of these.
  machineSet: true
  machineDeployment: true
  # Freezes a set that has too many Machines.
  overshoot: true
  # Takes the place of Kubernetes' taint-eviction-controller, which must then be turned off.
  taintEviction: false

# The cluster that the Nodes join. By default, the one that the chart is installed in.
target:
  # False: the VMs join no cluster.
  enabled: true
  # A Secret with the kubeconfig of a separate target cluster. All its keys are mounted side by side, so the kubeconfig
  # can name a token or CA file by its key.
  kubeconfigSecret:
    name: ""
    key: kubeconfig
  # Renders only the ServiceAccount and the roles that a separate target cluster needs. Install that release there.
  rbacOnly: false
  # Whom the target cluster's roles are bound to, as in a RoleBinding. Empty: the ServiceAccount.
  subjects: []

# Scales the pools that have a least and a greatest size. See docs/autoscaling.md.
autoscaler:
  # Runs mcm-autoscaler and the standard cluster autoscaler in one pod. That pod has the controller's security contexts,
  # pull secrets, priority, nodeSelector, tolerations and affinity.
  enabled: false
  # Empty: mcm-autoscaler, beside the controller's image and with the same tag.
  image: ""
  # Further flags of mcm-autoscaler, such as --gpu-label=example.com/gpu.
  extraArgs: []
  # As for the controller, whose caches it has too.
  resources:
    requests:
      cpu: 10m
      memory: 32Mi
    limits:
      memory: 128Mi
  clusterAutoscaler:
    # False: you run the standard autoscaler yourself, and it dials a Service with mutual TLS. That needs tlsSecret.
    enabled: true
    # Its minor version must be the target cluster's. Empty: cluster-autoscaler:v1.MINOR.0 for the cluster that the chart
    # is installed in, beside the controller's image.
    image: ""
    # Its further flags, such as --scale-down-unneeded-time=5m.
    extraArgs: []
    resources:
      requests:
        cpu: 50m
        memory: 300Mi
  # Only without clusterAutoscaler: a Secret with tls.crt, tls.key, and the CA of the autoscaler's certificate as ca.crt.
  tlsSecret: ""
  # With a separate target cluster, the pod has its own identity there. These are as under `target` above.
  target:
    kubeconfigSecret:
      name: ""
      key: kubeconfig
    subjects: []

crds:
  # Installs and upgrades the CRDs. Uninstalling never removes them. Only one release in a cluster can have this on.
  install: true

admissionPolicy:
  # Refuses an apply that removes `replicas` from a pool, which would delete its Machines. It takes the right to create
  # a ValidatingAdmissionPolicy and its binding. true, false, or auto to follow crds.install.
  enabled: auto

rbac:
  # False: you provide the roles. At start-up the controller names each permission that it lacks.
  create: true
  # True: the controller may edit every Deployment of the target cluster, which a MachinePolicy's drain.surge needs.
  surge: false

serviceAccount:
  create: true
  # Empty: the name of the Deployment.
  name: ""
  annotations: {}

# The name of the Deployment and its companions. Gardener's autoscaler looks for the default one.
name: machine-controller-manager
# Labels for every object and the pods. No selector uses them. They give way to the chart's own labels, and to those
# that are set for one object, such as podLabels.
commonLabels: {}
# For the Deployment itself. Those of its pods are podAnnotations.
deploymentAnnotations: {}
# One pod leads, and the others stand by.
replicas: 1
# Without it, there can be only one replica, and it is stopped before its successor starts.
leaderElection: true

flowSchema:
  # Has a busy API server serve the leader's Leases at the priority level `leader-election`. Needs leaderElection.
  enabled: false

log:
  # text or json
  format: text
  # From 4 on, each evicted pod is logged too.
  verbosity: 0

# Further flags, such as --machine-drain-timeout=1h. Those that the roles or probes depend on are refused here.
extraArgs: []
# As in a container and its pod.
extraEnv: []
extraVolumeMounts: []
extraVolumes: []
# As in a pod. Each needs a name and an image, and its security context defaults to `securityContext` below.
initContainers: []

# Puts the pod on its node's network. There, metrics.port must be free, and the default, 10258, is also the
# cloud-controller-manager's. A NetworkPolicy does not apply, and only the privileged Pod Security Standard admits the
# pod. Each replica needs a node of its own, and an upgrade stops the old pods without waiting for the new ones.
hostNetwork: false
# As in a pod. Empty: ClusterFirstWithHostNet with hostNetwork, and otherwise Kubernetes' default.
dnsPolicy: ""
# As in a pod. The policy None needs its nameservers.
dnsConfig: {}

# The request fits 1,000 Machines, and the limit 5,000; see docs/performance.md.
resources:
  requests:
    cpu: 10m
    memory: 32Mi
  limits:
    memory: 128Mi

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

# As in a pod. Keep the controller on nodes that it does not manage, or run two replicas.
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
topologySpreadConstraints: []
# Empty: replicas prefer different nodes.
affinity: {}

podDisruptionBudget:
  # Lets one pod be evicted at a time.
  enabled: false

networkPolicy:
  enabled: false
  # Who may scrape the metrics, as in a NetworkPolicy's `from`. Empty: nobody.
  metricsFrom: []
  # Egress rules, which must cover DNS, the API servers and the provider. Empty: egress is not limited.
  egress: []

metrics:
  # The port of /metrics, /healthz and /readyz, in the pod and in its Service.
  port: 10258
  # Needs the Prometheus operator.
  serviceMonitor:
    enabled: false
    interval: 30s
    # The labels that your Prometheus selects by.
    labels: {}
    # As in a ServiceMonitor's endpoint. Leave `job` and `namespace` as they are: the alerts select by them.
    relabelings: []
    metricRelabelings: []
  # The alerts of files/alerts.yaml. Needs the Prometheus operator.
  prometheusRule:
    enabled: false
    labels: {}
    # Where your team reads docs/runbook.md.
    runbookUrl: docs/runbook.md
    # Settings by the name of the alert. The names and the defaults are those of files/alerts.yaml.
    #   MachineControllerKeepsFailing:
    #     enabled: true     # False leaves the alert out.
    #     for: 1h           # How long its condition must hold.
    #     severity: info    # Its label `severity`.
    #     threshold: 0.05   # The number after > or < in its expression, if it has one. A second is threshold2.
    #     window: 10m       # The range of its rate, if it has one. It must span several scrapes.
    alerts: {}
  # A ConfigMap with files/dashboard.json.
  dashboard:
    enabled: false
    # The labels that Grafana's sidecar selects by.
    labels:
      grafana_dashboard: "1"

# Further objects of the release. Each item is an object or a string of YAML, and may use Helm's templates. They get
# commonLabels, and are left out with target.rbacOnly. See docs/chart.md.
extraObjects: []
