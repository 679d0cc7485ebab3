# In a namespace of its own, since the provisioner may start any pod there.
apiVersion: v1
kind: ServiceAccount
metadata: {name: local-path, namespace: imgbuild-storage}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: local-path, namespace: imgbuild-storage}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, delete]}
  - {apiGroups: [""], resources: [configmaps, pods/log], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: local-path, namespace: imgbuild-storage}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: local-path}
subjects:
  - {kind: ServiceAccount, name: local-path, namespace: imgbuild-storage}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "imgbuild:local-path"}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, update]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, patch, update, delete]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "imgbuild:local-path"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "imgbuild:local-path"}
subjects:
  - {kind: ServiceAccount, name: local-path, namespace: imgbuild-storage}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: local-path, namespace: imgbuild-storage}
data:
  config.json: |
    {
      "nodePathMap": [{"node": "DEFAULT_PATH_FOR_NON_LISTED_NODES", "paths": [{{value .VolumeDir}}]}],
      "setupCommand": {{value .VolumeHelper}}, "teardownCommand": {{value .VolumeHelper}}, "cmdTimeoutSeconds": 600
    }
  # The node's agent makes and removes the folders, so no image with a shell is needed.
  helper.yaml: |
    apiVersion: v1
    kind: Pod
    metadata: {name: helper}
    spec:
      priorityClassName: system-node-critical
      automountServiceAccountToken: false
      tolerations: [{operator: Exists}]
      volumes:
        - {name: agent, hostPath: {path: {{value .Agent}}, type: File}}
      containers:
        - name: helper-pod
          image: {{value .Images.Pause}}
          securityContext: {runAsUser: 0, runAsGroup: 0}
          volumeMounts:
            - {name: agent, mountPath: {{value .VolumeHelper}}, readOnly: true}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: local-path, namespace: imgbuild-storage}
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {k8s-app: local-path}
  template:
    metadata:
      labels: {k8s-app: local-path}
    spec:
      priorityClassName: system-cluster-critical
      serviceAccountName: local-path
      securityContext:
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: provisioner
          image: {{value .Images.LocalPath}}
          command:
            - {{value .Program}}
            - start
            - --config=/etc/local-path/config.json
            - --helper-pod-file=/etc/local-path/helper.yaml
            - --allow-unsafe-helper-pod-template
            - --configmap-name=local-path
            - --namespace=imgbuild-storage
            - --service-account-name=local-path
            # Never give up: nobody is there to make a claim again.
            - --provisioning-retry-count=0
            - --deletion-retry-count=0
          resources:
            requests: {memory: 32Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/local-path}
      volumes:
        - {name: config, configMap: {name: local-path}}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{value .Class}}
  annotations:
    storageclass.kubernetes.io/is-default-class: "{{.IsDefaultClass}}"
    # Unlike a hostPath, such a volume takes the pod's fsGroup.
    defaultVolumeType: local
provisioner: rancher.io/local-path
volumeBindingMode: WaitForFirstConsumer
reclaimPolicy: Delete
