apiVersion: v1
kind: ServiceAccount
metadata: {name: flannel, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "imgbuild:flannel"}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "imgbuild:flannel"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "imgbuild:flannel"}
subjects:
  - {kind: ServiceAccount, name: flannel, namespace: kube-system}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: flannel, namespace: kube-system}
data:
  net-conf.json: |
    {"Network": {{value .Kubernetes.PodCIDR}}, "EnableNFTables": true, "Backend": {"Type": "vxlan"}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: flannel, namespace: kube-system}
spec:
  selector:
    matchLabels: {k8s-app: flannel}
  updateStrategy: {type: RollingUpdate}
  template:
    metadata:
      labels: {k8s-app: flannel}
    spec:
      hostNetwork: true
      priorityClassName: system-node-critical
      serviceAccountName: flannel
      tolerations: [{operator: Exists}]
      containers:
        - name: flannel
          image: {{value .SystemImages.Flannel}}
          command:
            - /opt/bin/flanneld
            - --kube-subnet-mgr
            - --ip-masq
            - --iface=$(NODE_IP)
            - --healthz-ip=127.0.0.1
            - --healthz-port=10260
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: NODE_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            # Straight to the API server, so that flannel need not wait for kube-proxy.
            - {name: KUBERNETES_SERVICE_HOST, value: 127.0.0.1}
            - {name: KUBERNETES_SERVICE_PORT, value: "6443"}
          securityContext:
            capabilities: {add: [NET_ADMIN, NET_RAW]}
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: 10260, path: /readyz}
          volumeMounts:
            - {name: config, mountPath: /etc/kube-flannel}
            - {name: lease, mountPath: /run/flannel}
      volumes:
        - {name: config, configMap: {name: flannel}}
        - {name: lease, hostPath: {path: /run/flannel, type: DirectoryOrCreate}}
