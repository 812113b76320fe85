# What Machines are made from: a Secret with the boot script, and a MachineClass for each kind of VM.
# Apply this file first. A Machine whose class is missing waits for it, and says so in its status.
# The examples use the namespace `default`, as the sandbox does. Elsewhere, put in the controller's namespace.

# The provider gets every key of this Secret, so the cloud's credentials can go here too.
apiVersion: v1
kind: Secret
metadata:
  name: boot
  namespace: default
stringData:
  # The VM's boot script. The controller fills in both placeholders for each Machine. The token is that Machine's
  # alone, and is removed once its Node has joined. The sandbox's VMs join without running the script.
  userData: |
    #!/bin/sh
    join-cluster --name '<<MACHINE_NAME>>' --token '<<BOOTSTRAP_TOKEN>>'
---
apiVersion: machine.sapcloud.io/v1alpha1
kind: MachineClass
metadata:
  name: small
  namespace: default
provider: sandbox
# Handed to the provider as it is, so each provider has its own format. The sandbox's cloud accepts anything.
providerSpec:
  image: linux-1
  size: small
# Optional: the Nodes that this class gives, so that an autoscaler can grow a pool from zero. See docs/autoscaling.md.
nodeTemplate:
  capacity: {cpu: 8, memory: 32Gi, gpu: 0}
  instanceType: small
  region: region-1
  zone: zone-a
# The class and its Secret get finalizers, which keep them until the last Machine that needs them is gone.
secretRef:
  name: boot
  namespace: default
---
# Editing a class changes no existing VM. To replace a pool's VMs, point it at another class, such as this one.
apiVersion: machine.sapcloud.io/v1alpha1
kind: MachineClass
metadata:
  name: large
  namespace: default
provider: sandbox
providerSpec:
  image: linux-1
  size: large
secretRef:
  name: boot
  namespace: default
