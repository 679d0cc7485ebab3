# Calico, with its upstream manifest and images baked in. All pod traffic goes through VXLAN.
version: 1
name: calico
disk: {slotGiB: 2}
sources: build
kubernetes:
  version: "1.36"
network:
  provider: calico

# Without a way to the registry or to GitHub, name a mirror or a folder for each:
# mirrors:
#   - {from: quay.io, to: ./calico-oci-layout}
#   - {from: https://raw.githubusercontent.com/projectcalico/calico/v3.32.1/manifests, to: ./manifests}
