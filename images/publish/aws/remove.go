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

// deleteSnapshot takes a snapshot for gone only once it has seemed missing for longer than a new one can.
func (p *publisher) deleteSnapshot(ctx context.Context, region, id string) error {
	_, err := p.ec2(region).DeleteSnapshot(ctx, &ec2.DeleteSnapshotInput{SnapshotId: &id}, func(o *ec2.Options) {
		o.Retryer = retry.AddWithErrorCodes(p.patientRetryer(), "InvalidSnapshot.InUse") // by an AMI that was just deregistered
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

// deregister goes by the name if no id came back, and then only removes an AMI that is this run's.
func (p *publisher) deregister(ctx context.Context, region, id string, isThisRuns func(*types.Image) bool) error {
	if id == "" {
		image, err := p.byName(ctx, region)
		if image == nil || !isThisRuns(image) {
			return err
		}
		id = *image.ImageId
	}
	_, err := p.ec2(region).DeregisterImage(ctx, &ec2.DeregisterImageInput{ImageId: &id}, p.patiently)
	if hasCode(err, "InvalidAMIID.NotFound", "InvalidAMIID.Unavailable") {
		return nil
	}
	return err
}

// removeCopy waits until the copy names its snapshot, which would otherwise be left with nothing to point to it.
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
