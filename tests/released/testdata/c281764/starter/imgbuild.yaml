# yaml-language-server: $schema=imgbuild.schema.json
version: 1
name: node

# release takes the makers' binaries and images. build compiles them, and with flannel needs no registry.
sources: release

kubernetes:
  version: "1.36"

network:
  provider: calico

# More container images to bake:
# images:
#   - registry.example.com/app:1.2

# Your own files, users, SSH keys, units and disks:
# butane: [site.bu]
