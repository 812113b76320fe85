# Spot instances first, and the on-demand class of machine-class.yaml while EC2 has none. Apply that file too, and name
# small-spot in your MachineDeployment. docs/capacity.md says what must run on the nodes to pass on EC2's notices.
apiVersion: machine.sapcloud.io/v1alpha1
kind: MachineClass
metadata:
  name: small-spot
  namespace: default
  annotations:
    machine.sapcloud.io/fallback-classes: small
provider: AWS
providerSpec:
  region: eu-west-1
  ami: ami-EXAMPLE
  machineType: m5.large
  spotPrice: "" # a spot instance, at no more than the on-demand price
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
