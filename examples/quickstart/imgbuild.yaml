# A single-node cluster that needs no container registry: everything is compiled.
version: 1
name: quickstart
sources: build
network:
  provider: flannel
