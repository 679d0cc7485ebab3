// Package aws publishes an image as an AMI.
package aws

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/opencontainers/go-digest"

	"imgbuild/images/publish"
	"imgbuild/internal/build/fault"
	"imgbuild/internal/config/spec"
)

// Result is what was published.
type Result struct {
	Name   string
	Digest digest.Digest
	// AMIs maps regions to ids. In a dry run, one that does not exist yet is empty.
	AMIs map[string]string
}

type publisher struct {
	publish.Options
	spec.AWSImage
	source  *publish.Source
	config  aws.Config
	diskGiB int32
	made    publish.Ledger
}

// Publish makes whichever of the AMIs do not exist yet. On failure it removes all that it made.
func Publish(ctx context.Context, source *publish.Source, settings spec.AWSImage, options publish.Options) (Result, error) {
	p := &publisher{Options: options, AWSImage: settings, source: source}
	if err := p.prepare(ctx); err != nil {
		return Result{}, err
	}
	result := Result{Name: p.Name, Digest: source.Digest, AMIs: map[string]string{}}
	for _, region := range p.regions() {
		id, err := p.findExisting(ctx, region)
		if err != nil {
			return Result{}, err
		}
		if result.AMIs[region] = id; id != "" {
			p.Log.Printf("%s: already published as %s", region, id)
		} else if p.DryRun {
			p.Log.Printf("%s: would make the AMI %q", region, p.Name)
		}
	}
	if p.DryRun {
		return result, nil
	}
	if err := p.makeMissing(ctx, result.AMIs); err != nil {
		return Result{}, p.made.Clear(ctx, p.Log, err)
	}
	return result, nil
}

// prepare fills in the defaults, and refuses what AWS would refuse only after the upload.
func (p *publisher) prepare(ctx context.Context) (err error) {
	if p.diskGiB, err = p.source.DiskGiB(p.DiskGiB); err != nil {
		return err
	}
	if err := p.connect(ctx); err != nil {
		return err
	}
	manifest := p.source.Manifest
	p.Name = cmp.Or(p.Name, fmt.Sprintf("%s-%s-%.12s", manifest.Name, manifest.Kubernetes, p.source.Digest.Encoded()))
	p.Encrypted = p.Encrypted || len(p.KMSKeys) > 0
	var problems fault.Problems
	for _, key := range p.KMSKeys {
		if region := keyRegion(key); !slices.Contains(p.regions(), region) || p.keyIn(region) == nil || *p.keyIn(region) != key {
			problems.Addf(fault.Position{}, "the key %s is in none of %v, or is the second in its region", key, p.regions())
		}
	}
	if key := p.keyIn(p.Region); key != nil && strings.Contains(*key, ":alias/") {
		problems.Addf(fault.Position{}, "the upload to %s takes no alias; name the key itself, as `aws kms describe-key --key-id %s` shows it", p.Region, *key)
	}
	for _, region := range p.regions() {
		if p.Encrypted && len(p.ShareWith) > 0 && (p.keyIn(region) == nil || strings.HasSuffix(*p.keyIn(region), "alias/aws/ebs")) {
			problems.Addf(fault.Position{}, "an AMI under the AWS-managed key cannot be shared; name a key of your own in %s with --kms-key", region)
		}
	}
	return problems.Err()
}

// regions lists every target region, the one that gets the upload first.
func (p *publisher) regions() []string {
	regions := []string{p.Region}
	for _, region := range p.CopyTo {
		if !slices.Contains(regions, region) {
			regions = append(regions, region)
		}
	}
	return regions
}

func keyRegion(arn string) string { return strings.Split(arn, ":")[3] }

func (p *publisher) keyIn(region string) *string {
	if i := slices.IndexFunc(p.KMSKeys, func(key string) bool { return keyRegion(key) == region }); i >= 0 {
		return &p.KMSKeys[i]
	}
	return nil
}

func (p *publisher) makeMissing(ctx context.Context, amis map[string]string) (err error) {
	if amis[p.Region] == "" {
		snapshot, made, err := p.uploadSnapshot(ctx)
		if err != nil {
			return err
		}
		if amis[p.Region], err = p.register(ctx, snapshot, made); err != nil {
			return err
		}
	}
	if err := p.finish(ctx, p.Region, amis[p.Region]); err != nil {
		return err
	}
	// All copies start before any is waited for.
	for _, region := range p.regions()[1:] {
		if amis[region] == "" {
			if amis[region], err = p.copyTo(ctx, region, amis[p.Region]); err != nil {
				return err
			}
		}
	}
	for _, region := range p.regions()[1:] {
		if err := p.finish(ctx, region, amis[region]); err != nil {
			return err
		}
	}
	return nil
}
