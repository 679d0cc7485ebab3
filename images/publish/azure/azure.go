// Package azure publishes an image as a version in a Compute Gallery.
package azure

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"
	"github.com/opencontainers/go-digest"

	"imgbuild/images/publish"
	"imgbuild/internal/build/fault"
	"imgbuild/internal/config/spec"
)

// Result names the image version, which in a dry run need not exist yet.
type Result struct {
	ID           string        `json:"id"`
	DefinitionID string        `json:"definitionID"`
	Version      string        `json:"version"`
	Digest       digest.Digest `json:"digest"`
}

type publisher struct {
	publish.Options
	spec.AzureImage
	clients
	source  *publish.Source
	client  azcore.ClientOptions
	diskGiB int32
	made    publish.Ledger
	// refusesDisks is set if the definition takes no disk as the source of a version.
	refusesDisks bool
}

// Publish creates the image version unless it exists. On failure it removes the billable resources that it made. A
// gallery and a definition are free, and stay.
func Publish(ctx context.Context, source *publish.Source, settings spec.AzureImage, options publish.Options) (Result, error) {
	p := &publisher{Options: options, AzureImage: settings, source: source}
	if err := p.prepare(); err != nil {
		return Result{}, err
	}
	result := Result{p.versionID(p.Version), p.definitionID(), p.Version, source.Digest}
	if err := p.made.Clear(ctx, p.Log, p.publish(ctx)); err != nil {
		return Result{}, err
	}
	return result, nil
}

func (p *publisher) provider() string {
	return fmt.Sprintf("/subscriptions/%s/resourceGroups/%s/providers/Microsoft.Compute", p.Subscription, p.ResourceGroup)
}

func (p *publisher) definitionID() string {
	return fmt.Sprintf("%s/galleries/%s/images/%s", p.provider(), p.Gallery, p.Definition)
}

func (p *publisher) versionID(name string) string { return p.definitionID() + "/versions/" + name }

// locateDefinition fills in the defaults for an image of that name, and returns what is still missing.
func (p *publisher) locateDefinition(image string) (problems fault.Problems) {
	p.Subscription, p.Definition = cmp.Or(p.Subscription, os.Getenv("AZURE_SUBSCRIPTION_ID")), cmp.Or(p.Definition, image)
	for _, required := range [][3]string{
		{p.Subscription, "--subscription", "subscription"}, {p.ResourceGroup, "--resource-group", "resourceGroup"},
		{p.Gallery, "--gallery", "gallery"}, {p.Definition, "--definition", "definition"},
	} {
		if required[0] == "" {
			problems.Addf(fault.Position{}, "give %s, or publish.azure.%s in the spec", required[1], required[2])
		}
	}
	return problems
}

func (p *publisher) prepare() (err error) {
	problems := p.locateDefinition(p.source.Manifest.Name)
	if p.Version == "" {
		problems.Addf(fault.Position{}, "give --version, or publish.azure.version in the spec")
	}
	if p.source.Manifest.Encapsulation == spec.IPIP {
		problems.Addf(fault.Position{}, "this image's pods talk through IPIP, which Azure drops; build it with network.encapsulation: vxlan")
	}
	if problems != nil {
		return problems
	}
	if p.diskGiB, err = p.source.DiskGiB(p.DiskGiB); err != nil {
		return err
	}
	return p.connect()
}

func (p *publisher) publish(ctx context.Context) error {
	// Everything is read and checked before anything is made.
	hasGallery, err := p.checkGallery(ctx)
	if err != nil {
		return err
	}
	p.refusesDisks = refusesDisks(p.wantedDefinition())
	var hasDefinition bool
	var version *armcompute.GalleryImageVersion
	if hasGallery {
		if hasDefinition, err = p.checkDefinition(ctx); err != nil {
			return err
		}
	}
	if hasDefinition {
		if version, err = p.checkVersion(ctx); err != nil {
			return err
		}
	}
	const maxReplicas = 100
	if total := len(p.regions()) * max(1, p.Replicas); total > maxReplicas {
		return fault.Inputf("%d replicas in all are more than the %d that a version can have", total, maxReplicas)
	}
	for _, step := range []struct {
		needed bool
		title  string
		run    func(context.Context) error
	}{
		{!hasGallery, "create the gallery " + p.Gallery, p.createGallery},
		{!hasDefinition, "create the definition " + p.Definition, p.createDefinition},
		{version == nil, "upload a temporary disk", p.uploadDisk},
		{version == nil && p.refusesDisks, "make a temporary image of it", p.createImage},
		{version == nil, fmt.Sprintf("create version %s in %s", p.Version, strings.Join(p.regions(), ", ")), p.createVersion},
		{version != nil, "check the regions and tags of the published version " + p.Version, p.completeVersion},
	} {
		switch {
		case !step.needed:
		case p.DryRun:
			p.Log.Printf("would %s", step.title)
		default:
			if err := p.Log.Step(step.title, func() error { return step.run(ctx) }); err != nil {
				return err
			}
		}
	}
	return nil
}

// region is the short form of a name that Azure also spells as "West Europe".
func region(name string) string { return strings.ToLower(strings.ReplaceAll(name, " ", "")) }

// regions lists every target region. The gallery's own is first, since Azure requires a replica there.
func (p *publisher) regions() []string {
	regions := []string{p.Location}
	for _, name := range p.ReplicateTo {
		if !slices.Contains(regions, region(name)) {
			regions = append(regions, region(name))
		}
	}
	return regions
}

func (p *publisher) tags() map[string]*string {
	tags := map[string]*string{publish.DigestTag: new(p.source.Digest.String())}
	for key, value := range p.Tags {
		tags[key] = &value
	}
	return tags
}
