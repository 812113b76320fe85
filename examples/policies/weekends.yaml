# Rollouts and replacements for age drain Nodes only at weekends, and not over the year's end. Repairs and scaling go on
# at any time. See docs/policies.md.
#
#   kubectl machine plan -f examples/policies/weekends.yaml    shows what it would do, without applying it
apiVersion: machine.sapcloud.io/v1alpha1
kind: MachinePolicy
metadata:
  name: weekends
  namespace: default
spec:
  selector: {} # every MachineDeployment of the namespace
  # A drain may begin in any of these.
  windows:
    - days: [Sat, Sun] # the days on which the window opens
      from: "00:00"
      until: "00:00" # a time that is not after `from` is on the next day, so this is the whole day
      timeZone: Europe/Berlin # UTC if left out
  # None begins in one of these, even in a window.
  freezes:
    - from: "2027-12-18T00:00:00+01:00"
      until: "2028-01-03T00:00:00+01:00"
      reason: year end # shown in the status of each pool that waits
