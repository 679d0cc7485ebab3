package azure

import (
	"context"
	"fmt"

	"github.com/opencontainers/go-digest"

	"imgbuild/images/publish"
	"imgbuild/internal/config/spec"
)

// List returns the versions of the definition that imgbuild made, oldest first.
func List(ctx context.Context, settings spec.AzureImage, options publish.Options) ([]publish.Version, error) {
	return (&publisher{Options: options, AzureImage: settings}).list(ctx)
}

// Remove deletes the selected ones of those that List returns, and returns them.
func Remove(ctx context.Context, settings spec.AzureImage, selection publish.Selection, options publish.Options) ([]publish.Version, error) {
	p := &publisher{Options: options, AzureImage: settings}
	versions, err := p.list(ctx)
	if err != nil {
		return nil, err
	}
	selection.Image = p.Definition
	if versions, err = selection.From(versions); err != nil || p.DryRun {
		return versions, err
	}
	for _, v := range versions {
		if err := p.Log.Step("remove "+p.versionID(v.Name), func() error { return p.deleteVersion(ctx, v.Name) }); err != nil {
			return nil, err
		}
	}
	return versions, nil
}

func (p *publisher) list(ctx context.Context) ([]publish.Version, error) {
	if problems := p.locateDefinition(""); problems != nil {
		return nil, problems
	}
	if err := p.connect(); err != nil {
		return nil, err
	}
	versions := []publish.Version{}
	for pages := p.versions.NewListByGalleryImagePager(p.ResourceGroup, p.Gallery, p.Definition, nil); pages.More(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, fmt.Errorf("list the versions of %s: %w", p.Definition, redact(err))
		}
		for _, found := range page.Value {
			sum := digest.Digest(text(found.Tags[publish.DigestTag]))
			// One with no date is still being made.
			if sum.Validate() != nil || found.Properties == nil || found.Properties.PublishingProfile == nil || found.Properties.PublishingProfile.PublishedDate == nil {
				continue
			}
			profile := found.Properties.PublishingProfile
			if text(found.Properties.ProvisioningState) == "Failed" {
				p.Log.Warnf("Azure failed version %s, so it is left out; delete it yourself", text(found.Name))
				continue
			}
			v := publish.Version{Name: text(found.Name), Image: p.Definition, Digest: sum, Created: *profile.PublishedDate, IDs: map[string]string{}}
			for _, target := range profile.TargetRegions {
				v.IDs[region(text(target.Name))] = p.versionID(v.Name)
			}
			versions = append(versions, v)
		}
	}
	publish.SortVersions(versions)
	return versions, nil
}
