apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
rotateCertificates: true
# Nothing outside the VM can reach it.
address: 127.0.0.1
# The image has no iptables.
makeIPTablesUtilChains: false
# A heartbeat every 5 s.
nodeLeaseDurationSeconds: 20
