package aws

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"imgbuild/images/publish"
	"imgbuild/internal/build/fault"
	"imgbuild/internal/build/secureboot"
)

const rootDevice = "/dev/xvda"

// description includes the digest. Unlike a tag, it is set in the call that creates the AMI, so no AMI is ever without it.
func (p *publisher) description() *string {
	return new(fmt.Sprintf("%s with Kubernetes %s, %s", p.source.Manifest.Name, p.source.Manifest.Kubernetes, p.source.Digest))
}

func (p *publisher) isOurs(image *types.Image) bool {
	return strings.Contains(aws.ToString(image.Description), p.source.Digest.String())
}

func rootSnapshot(image *types.Image) *types.EbsBlockDevice {
	for _, mapping := range image.BlockDeviceMappings {
		if mapping.Ebs != nil && mapping.Ebs.SnapshotId != nil {
			return mapping.Ebs
		}
	}
	return &types.EbsBlockDevice{}
}

// byName returns the account's AMI of that name in the region, or nil.
func (p *publisher) byName(ctx context.Context, region string) (*types.Image, error) {
	found, err := p.ec2(region).DescribeImages(ctx, &ec2.DescribeImagesInput{
		Owners: []string{"self"}, Filters: []types.Filter{{Name: new("name"), Values: []string{p.Name}}}, IncludeDisabled: new(true),
	})
	if err != nil {
		return nil, fmt.Errorf("look for the AMI in %s: %w", region, err)
	}
	if len(found.Images) == 0 {
		return nil, nil
	}
	return &found.Images[0], nil
}

func (p *publisher) findExisting(ctx context.Context, region string) (string, error) {
	image, err := p.byName(ctx, region)
	if image == nil {
		return "", err
	}
	return *image.ImageId, p.checkExisting(region, image)
}

func (p *publisher) checkExisting(region string, image *types.Image) error {
	var why string
	switch {
	case !p.isOurs(image):
		why = "is another image"
	case image.State != types.ImageStateAvailable && image.State != types.ImageStatePending:
		why = "is " + string(image.State)
	case p.Encrypted && image.State == types.ImageStateAvailable && !aws.ToBool(rootSnapshot(image).Encrypted):
		why = "is this image, but not encrypted"
	default:
		return nil
	}
	return fault.Inputf("the AMI named %q in %s, %s, %s; choose another --name, or deregister it", p.Name, region, *image.ImageId, why)
}

func (p *publisher) register(ctx context.Context, snapshot string, madeSnapshot *publish.Resource) (id string, err error) {
	made := p.made.Add(fmt.Sprintf("the AMI named %q in %s, if there is one", p.Name, p.Region), func(ctx context.Context) error {
		return p.deregister(ctx, p.Region, id, func(image *types.Image) bool { return aws.ToString(rootSnapshot(image).SnapshotId) == snapshot })
	})
	var tpm types.TpmSupportValues
	if p.source.Manifest.Encryption.Mode != "" {
		tpm = types.TpmSupportValuesV20
	}
	registered, err := p.ec2(p.Region).RegisterImage(context.WithoutCancel(ctx), &ec2.RegisterImageInput{
		Name: &p.Name, Description: p.description(), Architecture: types.ArchitectureValues(p.source.Manifest.Architecture.Facts().AWS), VirtualizationType: new("hvm"),
		BootMode: types.BootModeValuesUefi, EnaSupport: new(true), ImdsSupport: types.ImdsSupportValuesV20, RootDeviceName: new(rootDevice),
		UefiData: p.uefiData(), TpmSupport: tpm,
		BlockDeviceMappings: []types.BlockDeviceMapping{{DeviceName: new(rootDevice), Ebs: &types.EbsBlockDevice{
			SnapshotId: &snapshot, DeleteOnTermination: new(true), VolumeType: types.VolumeTypeGp3, VolumeSize: &p.diskGiB,
		}}},
	}, p.retryNotFound)
	switch {
	case err == nil:
		id = *registered.ImageId
	case hasCode(err, "InvalidAMIName.Duplicate"):
		// RegisterImage is not idempotent, so the name was taken either by our own retried request or by another publisher.
		image, err := p.awaitName(ctx)
		if err != nil {
			return "", err
		}
		if aws.ToString(rootSnapshot(image).SnapshotId) != snapshot {
			p.made.Drop(made)
			if err := p.checkExisting(p.Region, image); err != nil {
				return "", err
			}
			if err := madeSnapshot.Remove(ctx); err != nil {
				return "", err
			}
			p.made.Drop(madeSnapshot)
			return *image.ImageId, nil
		}
		id = *image.ImageId
	default:
		p.dropIfRefused(made, err)
		return "", fmt.Errorf("register the AMI: %w", err)
	}
	made.Name = "the AMI " + id + " in " + p.Region
	return id, nil
}

func (p *publisher) uefiData() *string {
	if p.source.Manifest.SecureBoot == nil {
		return nil
	}
	return new(base64.StdEncoding.EncodeToString(secureboot.ForEC2(p.source.Manifest.SecureBoot.Certificate)))
}

func (p *publisher) awaitName(ctx context.Context) (image *types.Image, err error) {
	attempts := 0
	err = p.Poll(ctx, func() (bool, error) {
		if attempts++; attempts > maxAttempts {
			return false, fmt.Errorf("the name %q is taken in %s, and no AMI shows under it", p.Name, p.Region)
		}
		image, err = p.byName(ctx, p.Region)
		return image != nil, err
	})
	return image, err
}

func (p *publisher) copyTo(ctx context.Context, region, source string) (id string, err error) {
	made := p.made.Add(fmt.Sprintf("the AMI named %q in %s and its snapshot, if there is one", p.Name, region), func(ctx context.Context) error {
		return p.removeCopy(ctx, region, id)
	})
	input := &ec2.CopyImageInput{
		Name: &p.Name, Description: p.description(), SourceImageId: &source, SourceRegion: &p.Region,
		ClientToken: new(rand.Text()), CopyImageTags: new(true), KmsKeyId: p.keyIn(region),
	}
	if p.Encrypted {
		input.Encrypted = new(true)
	}
	copied, err := p.ec2(region).CopyImage(context.WithoutCancel(ctx), input, p.retryNotFound)
	if err != nil {
		p.dropIfRefused(made, err)
		return "", fmt.Errorf("copy the AMI to %s: %w", region, err)
	}
	id = *copied.ImageId
	made.Name = "the AMI " + id + " in " + region + " and its snapshot"
	return id, nil
}

func (p *publisher) byID(ctx context.Context, region, id string) (*types.Image, error) {
	found, err := p.ec2(region).DescribeImages(ctx, &ec2.DescribeImagesInput{ImageIds: []string{id}}, p.retryNotFound)
	if err == nil && len(found.Images) == 0 {
		err = errors.New("it has been deregistered")
	}
	if err != nil {
		return nil, err
	}
	return &found.Images[0], nil
}

// finish waits until an AMI is available, and then tags and shares it. Both are safe to repeat.
func (p *publisher) finish(ctx context.Context, region, id string) error {
	return p.Log.Step(fmt.Sprintf("finish %s in %s", id, region), func() error {
		var image *types.Image
		err := p.Poll(ctx, func() (_ bool, err error) {
			image, err = p.byID(ctx, region, id)
			return err == nil && image.State != types.ImageStatePending, err
		})
		if err != nil {
			return err
		}
		if image.State != types.ImageStateAvailable {
			return fmt.Errorf("it is %s: %s", image.State, aws.ToString(cmp.Or(image.StateReason, &types.StateReason{}).Message))
		}
		tagged := slices.DeleteFunc([]string{id, aws.ToString(rootSnapshot(image).SnapshotId)}, func(id string) bool { return id == "" })
		if _, err := p.ec2(region).CreateTags(ctx, &ec2.CreateTagsInput{Resources: tagged, Tags: p.tags()}, p.retryNotFound); err != nil || len(p.ShareWith) == 0 {
			return err
		}
		permissions := &types.LaunchPermissionModifications{}
		for _, account := range p.ShareWith {
			permissions.Add = append(permissions.Add, types.LaunchPermission{UserId: &account})
		}
		_, err = p.ec2(region).ModifyImageAttribute(ctx, &ec2.ModifyImageAttributeInput{ImageId: &id, LaunchPermission: permissions}, p.retryNotFound)
		if err != nil && aws.ToBool(rootSnapshot(image).Encrypted) && p.keyIn(region) == nil {
			return fmt.Errorf("%w; the account encrypts by default, so name a key of your own with --kms-key", err)
		}
		return err
	})
}
