package azure

import (
	"context"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"
)

func (p *publisher) imageID() string { return p.provider() + "/images/" + p.uploadName() }

// createImage makes a temporary managed image of the uploaded disk.
func (p *publisher) createImage(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	p.made.Add(p.imageID(), p.removeImage)
	// Ctrl-C does not cancel this. Otherwise the image might appear after the rollback had looked for it.
	uncancellable := context.WithoutCancel(ctx)
	creating, err := p.images.BeginCreateOrUpdate(uncancellable, p.ResourceGroup, p.uploadName(), armcompute.Image{
		Location: &p.Location, Tags: p.tags(),
		Properties: &armcompute.ImageProperties{
			HyperVGeneration: new(armcompute.HyperVGenerationTypesV2),
			StorageProfile: &armcompute.ImageStorageProfile{OSDisk: &armcompute.ImageOSDisk{
				OSType: new(armcompute.OperatingSystemTypesLinux), OSState: new(armcompute.OperatingSystemStateTypesGeneralized),
				ManagedDisk: &armcompute.SubResource{ID: new(p.diskID())},
			}},
		},
	}, nil)
	_, err = await(uncancellable, creating, err)
	return err
}

// versionSource names the image if there is one, and else the disk.
func (p *publisher) versionSource() *armcompute.GalleryImageVersionStorageProfile {
	if p.refusesDisks {
		return &armcompute.GalleryImageVersionStorageProfile{Source: &armcompute.GalleryArtifactVersionFullSource{ID: new(p.imageID())}}
	}
	return &armcompute.GalleryImageVersionStorageProfile{OSDiskImage: &armcompute.GalleryOSDiskImage{Source: &armcompute.GalleryDiskImageSource{ID: new(p.diskID())}}}
}

func (p *publisher) removeImage(ctx context.Context) error {
	deleting, err := p.images.BeginDelete(ctx, p.ResourceGroup, p.uploadName(), nil)
	_, err = await(ctx, deleting, err)
	return err
}

// removeUpload removes the temporary image and disk, if they are there.
func (p *publisher) removeUpload(ctx context.Context) error {
	if p.refusesDisks {
		if err := p.removeImage(ctx); err != nil {
			return err
		}
	}
	return p.removeDisk(ctx)
}
