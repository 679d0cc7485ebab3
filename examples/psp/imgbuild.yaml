# Kubernetes 1.24, the last release with PodSecurityPolicy. It is past its end of life.
version: 1
name: psp
disk: {slotGiB: 2}
sources: build
kubernetes:
  version: "1.24.3"
  # Its programs are the upstream downloads, unless a folder holds them:
  # binaries: ./bin
  policies: [policy.yaml]
network:
  provider: flannel
