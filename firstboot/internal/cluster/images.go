package cluster

import (
	"context"

	"imgbuild/firstboot/internal/carry"
	"imgbuild/firstboot/internal/host"
	"imgbuild/firstboot/internal/steps"
	"imgbuild/internal/contract/cmdline"
	"imgbuild/internal/contract/paths"
	"imgbuild/internal/contract/status"
)

// RegisterImages tells containerd of the baked images, and of those in the other slot.
func RegisterImages(ctx context.Context) error {
	return steps.Run(ctx, steps.Console, steps.Step{Name: status.StepImages, Run: func(ctx context.Context, progress *steps.Progress) error {
		boot, err := cmdline.Read()
		if err != nil {
			return err
		}
		if err := importArchive(ctx, progress, paths.ContainerdMarker, boot.ImageID); err != nil {
			return err
		}
		return useOtherSlot(ctx, progress)
	}})
}

// importArchive imports on every boot, which brings back an image that someone removed. Only the first time is that
// needed, so later a full disk does not keep the kubelet from starting and making room.
func importArchive(ctx context.Context, progress *steps.Progress, marker, imageID string) error {
	imported, err := host.ReadLine(marker)
	if err != nil {
		return err
	}
	err = carry.Import(ctx, paths.ImageArchive)
	switch {
	case imported != imageID && err == nil:
		return host.WriteMarker(marker, imageID)
	case imported != imageID:
		return err
	case err != nil:
		progress.Note(status.Note{Kind: status.NoteNotImported, Name: err.Error()})
	}
	return nil
}
