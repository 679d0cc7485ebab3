apiVersion: v1
kind: ServiceAccount
metadata: {name: kube-network-policies, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "imgbuild:kube-network-policies"}
rules:
  - {apiGroups: [""], resources: [namespaces, pods], verbs: [get, list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "imgbuild:kube-network-policies"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "imgbuild:kube-network-policies"}
subjects:
  - {kind: ServiceAccount, name: kube-network-policies, namespace: kube-system}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: kube-network-policies, namespace: kube-system}
spec:
  selector:
    matchLabels: {k8s-app: kube-network-policies}
  template:
    metadata:
      labels: {k8s-app: kube-network-policies}
    spec:
      hostNetwork: true
      priorityClassName: system-node-critical
      serviceAccountName: kube-network-policies
      tolerations: [{operator: Exists}]
      containers:
        - name: policies
          image: {{value .Images.NetworkPolicies}}
          command: [{{value .Program}}, "--hostname-override=$(NODE_NAME)", "--metrics-bind-address=127.0.0.1:9080"]
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            # Not through the Service, so that it need not wait for kube-proxy.
            - {name: KUBERNETES_SERVICE_HOST, value: 127.0.0.1}
            - {name: KUBERNETES_SERVICE_PORT, value: "{{.APIPort}}"}
          resources:
            requests: {memory: 32Mi}
          securityContext: {privileged: true}
          # containerd tells it of a new pod's address before the API does.
          volumeMounts:
            - {name: nri, mountPath: /var/run/nri}
            - {name: namespaces, mountPath: /var/run/netns, mountPropagation: HostToContainer}
      volumes:
        - {name: nri, hostPath: {path: /run/nri, type: DirectoryOrCreate}}
        - {name: namespaces, hostPath: {path: /run/netns, type: DirectoryOrCreate}}
