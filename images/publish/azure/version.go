package azure

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"

	"imgbuild/images/publish"
	"imgbuild/internal/build/fault"
)

type version = armcompute.GalleryImageVersion

// readVersion returns the image version, or nil if it does not exist.
func (p *publisher) readVersion(ctx context.Context) (*version, error) {
	found, err := p.versions.Get(ctx, p.ResourceGroup, p.Gallery, p.Definition, p.Version,
		&armcompute.GalleryImageVersionsClientGetOptions{Expand: new(armcompute.ReplicationStatusTypesReplicationStatus)})
	if isNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read version %s: %w", p.Version, redact(err))
	}
	found.Properties = cmp.Or(found.Properties, &armcompute.GalleryImageVersionProperties{})
	found.Properties.PublishingProfile = cmp.Or(found.Properties.PublishingProfile, &armcompute.GalleryImageVersionPublishingProfile{})
	return &found.GalleryImageVersion, nil
}

func (p *publisher) isOurs(v *version) bool {
	return text(v.Tags[publish.DigestTag]) == p.source.Digest.String()
}

func (p *publisher) checkVersion(ctx context.Context) (*version, error) {
	found, err := p.readVersion(ctx)
	switch {
	case found == nil:
		return nil, err
	case !p.isOurs(found):
		return nil, fault.Inputf("version %s of %s is another image; choose another --version", p.Version, p.Definition)
	case text(found.Properties.ProvisioningState) == "Failed":
		return nil, fault.Inputf("version %s of %s is this image, but Azure failed it; delete it, or choose another --version", p.Version, p.Definition)
	}
	return found, nil
}

// withRegions adds the wanted regions that targets lacks, and removes none.
func (p *publisher) withRegions(targets []*armcompute.TargetRegion) []*armcompute.TargetRegion {
	for _, name := range p.regions() {
		if !slices.ContainsFunc(targets, func(t *armcompute.TargetRegion) bool { return region(text(t.Name)) == name }) {
			targets = append(targets, &armcompute.TargetRegion{Name: &name, RegionalReplicaCount: new(int32(max(1, p.Replicas)))})
		}
	}
	return targets
}

func (p *publisher) createVersion(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	made := p.made.Add(p.versionID(p.Version), p.removeVersion)
	poller, err := p.versions.BeginCreateOrUpdate(context.WithoutCancel(ctx), p.ResourceGroup, p.Gallery, p.Definition, p.Version, version{
		Location: &p.Location, Tags: p.tags(),
		Properties: &armcompute.GalleryImageVersionProperties{
			StorageProfile:    p.versionSource(),
			PublishingProfile: &armcompute.GalleryImageVersionPublishingProfile{TargetRegions: p.withRegions(nil), ReplicationMode: new(armcompute.ReplicationModeFull)},
			SecurityProfile:   p.securityProfile(),
		},
	}, nil)
	if hasStatus(err, http.StatusConflict) {
		// If a reply was lost, the retry conflicts with our own first request. Wait for that one's result.
		if _, waitErr := p.awaitVersion(ctx); waitErr != nil {
			return errors.Join(redact(err), waitErr)
		}
	} else if _, err := await(ctx, poller, err); err != nil {
		return err
	}
	p.made.Drop(made)
	return nil
}

// securityProfile adds the image's certificate to Microsoft's, for VMs with Trusted Launch.
func (p *publisher) securityProfile() *armcompute.ImageVersionSecurityProfile {
	if p.source.Manifest.SecureBoot == nil {
		return nil
	}
	return &armcompute.ImageVersionSecurityProfile{UefiSettings: &armcompute.GalleryImageVersionUefiSettings{
		SignatureTemplateNames: []*armcompute.UefiSignatureTemplateName{new(armcompute.UefiSignatureTemplateNameMicrosoftUefiCertificateAuthorityTemplate)},
		AdditionalSignatures: &armcompute.UefiKeySignatures{Db: []*armcompute.UefiKey{{
			Type: new(armcompute.UefiKeyTypeX509), Value: []*string{new(base64.StdEncoding.EncodeToString(p.source.Manifest.SecureBoot.Certificate))},
		}}},
	}}
}

// awaitVersion polls until the version is provisioned, for when this run has no operation to wait on.
func (p *publisher) awaitVersion(ctx context.Context) (found *version, err error) {
	err = p.Poll(ctx, func() (bool, error) {
		if found, err = p.checkVersion(ctx); found == nil {
			return false, cmp.Or(err, errors.New("the version does not exist"))
		}
		return text(found.Properties.ProvisioningState) == "Succeeded", nil
	})
	return found, err
}

// completeVersion finishes what an earlier run began, and adds the regions and tags that it did not ask for.
func (p *publisher) completeVersion(ctx context.Context) error {
	found, err := p.awaitVersion(ctx)
	if err != nil {
		return err
	}
	profile, tags := found.Properties.PublishingProfile, maps.Clone(found.Tags)
	maps.Copy(tags, p.tags())
	targets := p.withRegions(profile.TargetRegions)
	if len(targets) > len(profile.TargetRegions) || !maps.EqualFunc(tags, found.Tags, func(a, b *string) bool { return text(a) == text(b) }) {
		poller, err := p.versions.BeginUpdate(ctx, p.ResourceGroup, p.Gallery, p.Definition, p.Version, armcompute.GalleryImageVersionUpdate{
			Tags: tags, Properties: &armcompute.GalleryImageVersionProperties{
				StorageProfile: &armcompute.GalleryImageVersionStorageProfile{}, PublishingProfile: &armcompute.GalleryImageVersionPublishingProfile{TargetRegions: targets},
			},
		}, nil)
		if hasStatus(err, http.StatusConflict) {
			err = p.awaitRegions(ctx, redact(err))
		} else {
			_, err = await(ctx, poller, err)
		}
		if err != nil {
			return fmt.Errorf("%w; the version stays, and Azure may go on replicating it to %v", err, p.regions())
		}
	}
	return p.removeUpload(ctx)
}

// awaitRegions handles a conflict on update. If the version ends up with every region, the conflict was with our own
// request, whose reply was lost. Otherwise it is returned.
func (p *publisher) awaitRegions(ctx context.Context, conflict error) error {
	found, err := p.awaitVersion(ctx)
	if err != nil {
		return err
	}
	if targets := found.Properties.PublishingProfile.TargetRegions; len(p.withRegions(targets)) > len(targets) {
		return conflict
	}
	return nil
}

func (p *publisher) removeVersion(ctx context.Context) error {
	found, err := p.readVersion(ctx)
	if found == nil || !p.isOurs(found) {
		return err
	}
	if err = p.deleteVersion(ctx, p.Version); hasStatus(err, http.StatusConflict) {
		return fmt.Errorf("%w; to keep it instead, run the same command again", err)
	}
	return err
}

func (p *publisher) deleteVersion(ctx context.Context, name string) error {
	poller, err := p.versions.BeginDelete(ctx, p.ResourceGroup, p.Gallery, p.Definition, name, nil)
	_, err = await(ctx, poller, err)
	return err
}
