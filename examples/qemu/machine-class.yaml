# VMs for mcm-provider-qemu, from the image that hack/guest-image.sh builds. docs/qemu.md has the steps.
# The classes are named as in ../machine-class.yaml, so ../machine.yaml works with them too.
apiVersion: v1
kind: Secret
metadata:
  name: boot
  namespace: default
stringData:
  # Put the cluster's CA certificate, in base64 as a kubeconfig has it, in place of CA_DATA.
  # Arguments after the token go to kubelet.
  userData: |
    #!/bin/sh
    echo 'CA_DATA' | base64 -d | join-cluster '<<BOOTSTRAP_TOKEN>>'
---
apiVersion: machine.sapcloud.io/v1alpha1
kind: MachineClass
metadata:
  name: small
  namespace: default
provider: QEMU
providerSpec:
  image: node # a folder in --qemu-image-dir
  cpus: 1
  memoryMiB: 512
secretRef:
  name: boot
  namespace: default
---
apiVersion: machine.sapcloud.io/v1alpha1
kind: MachineClass
metadata:
  name: large
  namespace: default
provider: QEMU
providerSpec:
  image: node
  cpus: 1
  memoryMiB: 768
secretRef:
  name: boot
  namespace: default
