package cluster

import (
	"context"

	"imgbuild/firstboot/internal/host"
	"imgbuild/firstboot/internal/steps"
	"imgbuild/internal/contract/cmdline"
	"imgbuild/internal/contract/paths"
	"imgbuild/internal/contract/status"
)

// RegisterImages tells containerd of the baked images. The archive has no
// layers: containerd finds each in its layer cache and mounts it from there.
func RegisterImages(ctx context.Context) error {
	return steps.Run(ctx, steps.Console, steps.Step{Name: status.StepImages, Run: importArchive})
}

func importArchive(ctx context.Context, _ *steps.Progress) error {
	boot, err := cmdline.Read()
	if err != nil {
		return err
	}
	err = host.Run(ctx, "ctr", "--namespace=k8s.io", "images", "import", "--snapshotter=erofs", "--platform=linux/amd64",
		"--label=io.cri-containerd.pinned=pinned", paths.ImageArchive)
	if err != nil {
		return err
	}
	return host.WriteMarker(paths.ContainerdMarker, boot.ImageID)
}
