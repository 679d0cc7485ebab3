version: 1
name: site
revision: 3
platforms: [qemu, metal, aws]
sources: build
kubernetes:
  version: "1.36.3"
  podCIDR: 172.20.0.0/16
  serviceCIDR: 172.21.0.0/20
  nodeCIDR: 192.0.2.0/24
  nodeMaskSize: 25
  dns: {address: 172.21.0.53, domain: site.test, upstreams: [192.0.2.53]}
  nodeLabels: {site.test/rack: a1}
  nodeTaints: ["dedicated=edge:NoSchedule"]
  apiServerNames: [api.site.test, 192.0.2.100]
  etcd: {flags: {quota-backend-bytes: 4294967296}}
  apiServer: {flags: {enable-admission-plugins: PodNodeSelector}, mounts: [/var/log/audit]}
  controllerManager: {flags: {terminated-pod-gc-threshold: 100}}
  scheduler: {config: {percentageOfNodesToScore: 50}}
  kubelet: {flags: {v: 1}, config: {maxPods: 60}}
network: {provider: flannel, mtu: 1350}
os:
  kernelArguments: [site.mark=1]
  timeServers: [192.0.2.123]
  proxy: {https: "http://proxy.site.test:3128", noProxy: [.site.test]}
  registryMirrors: [{registry: images.site.test, url: "http://192.0.2.5:5000"}]
butane: [motd.bu]
manifests: [settings.yaml]
cluster: {endpoint: "k8s.site.test:8443", podsOnControllers: true}
nodes:
  - {name: cp1, role: controller, address: 192.0.2.11/24, gateway: 192.0.2.1, dns: [192.0.2.1], mac: "02:00:00:00:00:11", etcdDisk: /dev/disk/by-id/nvme-etcd}
  - {name: cp2, role: controller, address: 192.0.2.12/24, interface: eno1, mac: "02:00:00:00:00:12", install: {serial: S2, wipe: true}}
  - {name: cp3, role: controller, address: 192.0.2.13, mac: "02:00:00:00:00:13"}
  - {name: db1, address: 192.0.2.21/24, mac: "02:00:00:00:00:21", uuid: 00000000-0000-4000-8000-000000000021, live: true}
etcd:
  disk: /dev/disk/by-id/virtio-etcd
  snapshots: {every: 30m, keep: 8, keepDays: 14}
netboot: {install: {minGB: 20, maxGB: 500}, defaultPool: general}
secureBoot: {key: signing.key, certificate: signing.crt}
publish:
  aws: {region: eu-west-1, name: site-nodes, tags: {team: a}}
  azure: {resourceGroup: images, location: westeurope, gallery: nodes, version: 1.0.0}
