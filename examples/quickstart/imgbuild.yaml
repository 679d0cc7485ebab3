# A single-node cluster that needs no container registry: everything is compiled.
version: 1
name: quickstart
disk: {slotGiB: 2}
sources: build
network:
  provider: flannel
