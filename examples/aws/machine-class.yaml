# EC2 instances for mcm-provider-aws. Replace every value that has EXAMPLE in it; docs/aws.md explains the fields.
# The class is named as in ../machine-class.yaml, so ../machine.yaml and ../machine-deployment.yaml work with it.
apiVersion: v1
kind: Secret
metadata:
  name: aws-credentials
  namespace: default
stringData:
  # Keys that have the rights in iam-policy.json. For a role instead, give workloadIdentityTokenFile and roleARN.
  accessKeyID: AKIAEXAMPLE
  secretAccessKey: EXAMPLEKEY
---
apiVersion: v1
kind: Secret
metadata:
  name: boot
  namespace: default
stringData:
  # The Node must register under the instance's private DNS name, as it does with AWS's cloud-controller-manager.
  userData: |
    #!/bin/sh
    kubeadm join api.EXAMPLE:6443 --token '<<BOOTSTRAP_TOKEN>>' \
      --discovery-token-ca-cert-hash sha256:EXAMPLE --node-name "$(hostname -f)"
---
apiVersion: machine.sapcloud.io/v1alpha1
kind: MachineClass
metadata:
  name: small
  namespace: default
provider: AWS
providerSpec:
  region: eu-west-1
  ami: ami-EXAMPLE
  machineType: m5.large
  iam:
    name: nodes-EXAMPLE # an instance profile
  blockDevices:
    - ebs: # a lone device is the root volume
        volumeType: gp3
        volumeSize: 50
        encrypted: true
  networkInterfaces:
    - subnetID: subnet-EXAMPLE
      securityGroupIDs: [sg-EXAMPLE]
  srcAndDstChecksEnabled: false # for a pod network without an overlay
  instanceMetadataOptions:
    httpTokens: required
  # Any instance in the region that has both keys and no Machine is terminated as an orphan.
  tags:
    kubernetes.io/cluster/EXAMPLE: "1"
    kubernetes.io/role/node: "1"
secretRef:
  name: boot
  namespace: default
credentialsSecretRef:
  name: aws-credentials
  namespace: default
