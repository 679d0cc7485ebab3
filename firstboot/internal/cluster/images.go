package cluster

import (
	"context"

	"imgbuild/firstboot/internal/host"
	"imgbuild/firstboot/internal/steps"
	"imgbuild/internal/node"
)

// registerImages tells containerd of the baked images. The archive has no
// layers: containerd finds each in its layer cache and mounts it from there.
func registerImages(ctx context.Context, _ *steps.Progress) error {
	boot, err := node.ParseBoot(host.ReadLine("/proc/cmdline"))
	if err != nil {
		return err
	}
	err = host.Run(ctx, "ctr", "--namespace=k8s.io", "images", "import", "--snapshotter=erofs", "--platform=linux/amd64",
		"--label=io.cri-containerd.pinned=pinned", node.ImageArchive)
	if err != nil {
		return err
	}
	return host.Mark(node.ContainerdMarker, boot.ImageID)
}
