# Three controllers and any number of workers, all from one image:
#   imgbuild build && imgbuild secrets init
#   imgbuild config cp1 -o cp1.ign && imgbuild embed out/ha.raw cp1.ign -o cp1.raw
#   imgbuild config --pool general -o general.ign
version: 1
name: ha
disk: {slotGiB: 2}
sources: build
network:
  provider: flannel

cluster:
  # A load balancer, or a DNS name with the controllers' addresses. Nodes fail over without it.
  endpoint: k8s.example.com

nodes:
  # With its prefix length, an address is set on the node. Without, DHCP must hand it out.
  - {name: cp1, role: controller, address: 192.0.2.11/24, gateway: 192.0.2.1, dns: [192.0.2.1]}
  - {name: cp2, role: controller, address: 192.0.2.12/24, gateway: 192.0.2.1, dns: [192.0.2.1]}
  - {name: cp3, role: controller, address: 192.0.2.13}
  # A worker needs an entry only for a name or an address of its own.
  - {name: db1, address: 192.0.2.21/24, gateway: 192.0.2.1, dns: [192.0.2.1]}

etcd:
  # disk: /dev/disk/by-id/virtio-etcd
  snapshots: {every: 30m, keep: 8, keepDays: 14}
