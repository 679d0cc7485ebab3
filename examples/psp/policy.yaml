# A policy of your own, applied with imgbuild's two and before the network.
# This one lets the pods of one namespace use the node's network.
apiVersion: policy/v1beta1
kind: PodSecurityPolicy
metadata: {name: host-network}
spec:
  hostNetwork: true
  hostPorts: [{min: 9000, max: 9999}]
  allowPrivilegeEscalation: false
  volumes: [configMap, projected, secret]
  runAsUser: {rule: MustRunAsNonRoot}
  seLinux: {rule: RunAsAny}
  supplementalGroups: {rule: RunAsAny}
  fsGroup: {rule: RunAsAny}
---
apiVersion: v1
kind: Namespace
metadata: {name: monitoring}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: host-network, namespace: monitoring}
rules:
  - {apiGroups: [policy], resources: [podsecuritypolicies], resourceNames: [host-network], verbs: [use]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: host-network, namespace: monitoring}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: host-network}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:serviceaccounts:monitoring"}
