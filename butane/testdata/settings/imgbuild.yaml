# Every setting of the cluster and the node, with text that is awkward to carry.
version: 1
name: settings
sources: build
revision: 3
kubernetes:
  podCIDR: 172.20.0.0/16
  serviceCIDR: 172.21.0.0/20
  nodeCIDR: 192.0.2.0/24
  nodeMaskSize: 25
  dns: {address: 172.21.0.53, domain: site.test, upstreams: [192.0.2.53, 192.0.2.54]}
  nodeLabels: {site.test/rack: a1, node-role.kubernetes.io/edge: ""}
  nodeTaints: ["dedicated=edge:NoSchedule"]
  cloudProvider: {external: true, config: cloud.conf}
  etcd:
    flags: {quota-backend-bytes: 4294967296}
  apiServer:
    flags:
      enable-admission-plugins: PodNodeSelector
      audit-policy-file: /etc/kubernetes/kube-apiserver/audit.yaml
      audit-log-path: /var/log/audit/$(NODE_NAME) "x".log
    files: [audit.yaml]
    mounts: [/var/log/audit]
  controllerManager:
    flags: {terminated-pod-gc-threshold: 100}
  scheduler:
    config: {percentageOfNodesToScore: 50}
  kubelet:
    flags: {v: 1, provider-id: "site://50% of $HOME\n\"x\""}
    config: {maxPods: 60, authentication: {webhook: {cacheTTL: 5m}}}
network: {provider: flannel, mtu: 1350}
os:
  kernelArguments: [site.mark=1]
  timeServers: [192.0.2.123, ntp.site.test]
  caCertificates: [site-ca.crt]
  proxy: {https: "http://proxy.site.test:3128/a%20b", noProxy: [.site.test]}
  registryMirrors:
    - {registry: docker.io, url: "https://harbor.site.test/v2/hub"}
    - {registry: docker.io, url: "http://192.0.2.5:5000"}
manifests: [manifests]
