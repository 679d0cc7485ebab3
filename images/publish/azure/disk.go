package azure

import (
	"bytes"
	"context"
	"crypto/md5"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/streaming"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/pageblob"

	"imgbuild/images/publish"
)

// uploadName is that of the temporary disk and image. It is the same on every run for a version, so that a run finds what a killed one left.
func (p *publisher) uploadName() string {
	return fmt.Sprintf("imgbuild-upload-%.8x", sha256.Sum256([]byte(strings.ToLower(p.Gallery+"/"+p.Definition+"/"+p.Version))))
}

func (p *publisher) diskID() string { return p.provider() + "/disks/" + p.uploadName() }

func (p *publisher) footer() []byte { return p.source.Manifest.VHDFooter(p.source.Disk.Size()) }

func (p *publisher) uploadDisk(ctx context.Context) error {
	if err := p.removeUpload(ctx); err != nil {
		return fmt.Errorf("remove what an earlier run left: %w", err)
	}
	size := p.source.Disk.Size()
	p.made.Add(p.diskID(), p.removeDisk)
	// Ctrl-C does not cancel these requests. Otherwise the disk might appear after the rollback had looked for it.
	uncancellable := context.WithoutCancel(ctx)
	creating, err := p.disks.BeginCreateOrUpdate(uncancellable, p.ResourceGroup, p.uploadName(), armcompute.Disk{
		Location: &p.Location, Tags: p.tags(), SKU: &armcompute.DiskSKU{Name: new(armcompute.DiskStorageAccountTypesStandardSSDLRS)},
		Properties: &armcompute.DiskProperties{
			OSType: new(armcompute.OperatingSystemTypesLinux), HyperVGeneration: new(armcompute.HyperVGenerationV2),
			CreationData: &armcompute.CreationData{CreateOption: new(armcompute.DiskCreateOptionUpload), UploadSizeBytes: new(size + int64(len(p.footer())))},
		},
	}, nil)
	if _, err := await(uncancellable, creating, err); err != nil {
		return err
	}
	const oneDay = 86400
	granting, err := p.disks.BeginGrantAccess(uncancellable, p.ResourceGroup, p.uploadName(),
		armcompute.GrantAccessData{Access: new(armcompute.AccessLevelWrite), DurationInSeconds: new(int32(oneDay))}, nil)
	granted, err := await(uncancellable, granting, err)
	if err != nil {
		return err
	}
	if err := errors.Join(p.uploadPages(ctx, text(granted.AccessSAS)), ctx.Err()); err != nil {
		return err
	}
	if err := p.revokeAccess(uncancellable); err != nil {
		return err
	}
	// Grow the disk: its size is the default for a VM's boot disk, and the image alone leaves a node no room.
	growing, err := p.disks.BeginUpdate(uncancellable, p.ResourceGroup, p.uploadName(), armcompute.DiskUpdate{Properties: &armcompute.DiskUpdateProperties{DiskSizeGB: &p.diskGiB}}, nil)
	_, err = await(uncancellable, growing, err)
	return err
}

// uploadPages writes the VHD into the managed disk's page blob.
func (p *publisher) uploadPages(ctx context.Context, signedURL string) error {
	pages, err := pageblob.NewClientWithNoCredential(signedURL, &pageblob.ClientOptions{ClientOptions: p.client})
	if err != nil {
		return errors.New("Azure gave no usable URL for the disk")
	}
	put := func(ctx context.Context, offset int64, data []byte) error {
		sum := md5.Sum(data)
		_, err := pages.UploadPages(ctx, streaming.NopCloser(bytes.NewReader(data)), blob.HTTPRange{Offset: offset, Count: int64(len(data))},
			&pageblob.UploadPagesOptions{TransactionalValidation: blob.TransferValidationTypeMD5(sum[:])})
		return redact(err)
	}
	err = p.source.Upload(ctx, p.Options, func(ctx context.Context, index int, block []byte) error {
		return put(ctx, int64(index)*publish.BlockSize, block)
	})
	if err != nil {
		return err
	}
	return put(ctx, p.source.Disk.Size(), p.footer())
}

func (p *publisher) revokeAccess(ctx context.Context) error {
	revoking, err := p.disks.BeginRevokeAccess(ctx, p.ResourceGroup, p.uploadName(), nil)
	_, err = await(ctx, revoking, err)
	return err
}

func (p *publisher) removeDisk(ctx context.Context) error {
	disk, err := p.disks.Get(ctx, p.ResourceGroup, p.uploadName(), nil)
	if isNotFound(err) {
		return nil
	}
	if err != nil {
		return redact(err)
	}
	// Azure refuses to delete a disk with an active SAS URL. Revoking an unfinished upload may fail, so deletion is tried
	// either way.
	var revoked error
	if disk.Properties != nil && slices.Contains([]string{"ActiveUpload", "ActiveSAS"}, text(disk.Properties.DiskState)) {
		revoked = p.revokeAccess(ctx)
	}
	deleting, err := p.disks.BeginDelete(ctx, p.ResourceGroup, p.uploadName(), nil)
	if _, err := await(ctx, deleting, err); err != nil {
		return errors.Join(revoked, err)
	}
	return nil
}
