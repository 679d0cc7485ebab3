package aws

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"imgbuild/images/publish"
)

// dropIfRefused forgets a resource whose request AWS turned down. After any other failure it may exist.
func (p *publisher) dropIfRefused(resource *publish.Resource, err error) {
	_, gaveUp := errors.AsType[*retry.MaxAttemptsError](err)
	if reply, is := errors.AsType[*awshttp.ResponseError](err); is && !gaveUp && reply.HTTPStatusCode() >= http.StatusBadRequest {
		p.made.Drop(resource)
	}
}

// deleteSnapshot retries "not found" before it believes it, since a new snapshot may not be visible yet.
func (p *publisher) deleteSnapshot(ctx context.Context, region, id string) error {
	_, err := p.ec2(region).DeleteSnapshot(ctx, &ec2.DeleteSnapshotInput{SnapshotId: &id}, func(o *ec2.Options) {
		o.Retryer = retry.AddWithErrorCodes(p.notFoundRetryer(), "InvalidSnapshot.InUse") // still in use by an AMI that was just deregistered
	})
	if hasCode(err, "InvalidSnapshot.NotFound") {
		return nil
	}
	return err
}

func (p *publisher) deleteSnapshotsDescribed(ctx context.Context, description string) error {
	found, err := p.ec2(p.Region).DescribeSnapshots(ctx, &ec2.DescribeSnapshotsInput{
		OwnerIds: []string{"self"}, Filters: []types.Filter{{Name: new("description"), Values: []string{description}}},
	})
	if err != nil {
		return err
	}
	for _, snapshot := range found.Snapshots {
		err = errors.Join(err, p.deleteSnapshot(ctx, p.Region, *snapshot.SnapshotId))
	}
	return err
}

// deregister removes an AMI. Without an id it looks the AMI up by name, and removes it only if this run made it.
func (p *publisher) deregister(ctx context.Context, region, id string, madeByThisRun func(*types.Image) bool) error {
	if id == "" {
		image, err := p.byName(ctx, region)
		if image == nil || !madeByThisRun(image) {
			return err
		}
		id = *image.ImageId
	}
	_, err := p.ec2(region).DeregisterImage(ctx, &ec2.DeregisterImageInput{ImageId: &id}, p.retryNotFound)
	if hasCode(err, "InvalidAMIID.NotFound", "InvalidAMIID.Unavailable") {
		return nil
	}
	return err
}

// removeCopy removes a copied AMI and its snapshot. It first waits for the snapshot's id, or the snapshot would be orphaned.
func (p *publisher) removeCopy(ctx context.Context, region, id string) error {
	if id == "" {
		image, err := p.byName(ctx, region)
		if image == nil || !p.isOurs(image) {
			return err
		}
		id = *image.ImageId
	}
	var snapshot *string
	err := p.Poll(ctx, func() (bool, error) {
		image, err := p.byID(ctx, region, id)
		if err != nil {
			return false, err
		}
		snapshot = rootSnapshot(image).SnapshotId
		return snapshot != nil || image.State != types.ImageStatePending, nil
	})
	if err != nil {
		return err
	}
	if err := p.deregister(ctx, region, id, nil); err != nil || snapshot == nil {
		return err
	}
	if err := p.deleteSnapshot(ctx, region, *snapshot); err != nil {
		return fmt.Errorf("only the snapshot, %s, is left: %w", *snapshot, err)
	}
	return nil
}
