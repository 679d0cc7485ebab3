apiVersion: policy/v1beta1
kind: PodSecurityPolicy
metadata:
  name: imgbuild-privileged
  annotations: {seccomp.security.alpha.kubernetes.io/allowedProfileNames: "*"}
spec:
  privileged: true
  allowPrivilegeEscalation: true
  allowedCapabilities: ["*"]
  volumes: ["*"]
  hostNetwork: true
  hostIPC: true
  hostPID: true
  hostPorts: [{min: 0, max: 65535}]
  runAsUser: {rule: RunAsAny}
  seLinux: {rule: RunAsAny}
  supplementalGroups: {rule: RunAsAny}
  fsGroup: {rule: RunAsAny}
---
apiVersion: policy/v1beta1
kind: PodSecurityPolicy
metadata:
  name: imgbuild-restricted
  annotations:
    seccomp.security.alpha.kubernetes.io/allowedProfileNames: runtime/default
    seccomp.security.alpha.kubernetes.io/defaultProfileName: runtime/default
spec:
  allowPrivilegeEscalation: false
  requiredDropCapabilities: [ALL]
  allowedCapabilities: [NET_BIND_SERVICE]
  volumes: [configMap, csi, downwardAPI, emptyDir, ephemeral, persistentVolumeClaim, projected, secret]
  runAsUser: {rule: MustRunAsNonRoot}
  seLinux: {rule: RunAsAny}
  supplementalGroups: {rule: RunAsAny}
  fsGroup: {rule: RunAsAny}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "imgbuild:psp:privileged"}
rules:
  - {apiGroups: [policy], resources: [podsecuritypolicies], resourceNames: [imgbuild-privileged], verbs: [use]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "imgbuild:psp:restricted"}
rules:
  - {apiGroups: [policy], resources: [podsecuritypolicies], resourceNames: [imgbuild-restricted], verbs: [use]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "imgbuild:psp:privileged"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "imgbuild:psp:privileged"}
subjects:
  # Or the mirror pods of the control plane never appear.
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes"}
{{- range .}}
  - {{value .}}
{{- end}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "imgbuild:psp:restricted"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "imgbuild:psp:restricted"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
