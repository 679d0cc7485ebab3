package fakecloud

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"
)

// Version is an image version.
type Version struct {
	armcompute.GalleryImageVersion
	// VHD is the path of a file with what was uploaded.
	VHD    string
	GiB    int32
	source string
}

// Regions lists where it is replicated.
func (v *Version) Regions() (regions []string) {
	for _, target := range v.Properties.PublishingProfile.TargetRegions {
		regions = append(regions, strings.ToLower(strings.ReplaceAll(*target.Name, " ", "")))
	}
	return regions
}

var (
	galleryName    = regexp.MustCompile(`^[A-Za-z0-9]([A-Za-z0-9_.]{0,78}[A-Za-z0-9])?$`)
	definitionName = regexp.MustCompile(`^[A-Za-z0-9]([A-Za-z0-9_.-]{0,78}[A-Za-z0-9])?$`)
	featureValues  = map[string][]string{
		"DiskControllerTypes": {"SCSI", "SCSI, NVMe"}, "IsAcceleratedNetworkSupported": {"True", "False"}, "SecurityType": {"TrustedLaunchSupported", "TrustedLaunch"},
	}
)

func parent(id string) string { return path.Dir(path.Dir(id)) }

func get[T any](found *T) reply {
	if found == nil {
		return armError(404, "ResourceNotFound")
	}
	return asJSON(200, found)
}

func (a *Azure) handleGallery(method, id string, body []byte) reply {
	if method == http.MethodGet {
		return get(a.Galleries[id])
	}
	gallery := &armcompute.Gallery{}
	if method != http.MethodPut || json.Unmarshal(body, gallery) != nil || gallery.Location == nil || !galleryName.MatchString(path.Base(id)) {
		return armError(400, "InvalidParameter")
	}
	return a.begin(id, asJSON(201, gallery), func() reply { a.Galleries[id] = gallery; return asJSON(200, gallery) })
}

func (a *Azure) handleDefinition(method, id string, body []byte) reply {
	if a.Galleries[parent(id)] == nil {
		return armError(404, "ParentResourceNotFound")
	}
	if method == http.MethodGet {
		return get(a.Definitions[id])
	}
	definition := &armcompute.GalleryImage{}
	if method != http.MethodPut || json.Unmarshal(body, definition) != nil || !definitionName.MatchString(path.Base(id)) || !isSound(definition.Properties) {
		return armError(400, "InvalidParameter")
	}
	wanted := definition.Properties
	wanted.HyperVGeneration = cmp.Or(wanted.HyperVGeneration, new(armcompute.HyperVGenerationV1))
	for otherID, other := range a.Definitions {
		has, sameTriple := other.Properties, reflect.DeepEqual(other.Properties.Identifier, wanted.Identifier)
		if otherID == id && (!sameTriple || *has.OSType != *wanted.OSType || *has.OSState != *wanted.OSState || *has.HyperVGeneration != *wanted.HyperVGeneration) {
			return armError(409, "PropertyChangeNotAllowed")
		}
		if otherID != id && parent(otherID) == parent(id) && sameTriple {
			return armError(409, "OperationNotAllowed")
		}
	}
	return a.begin(id, asJSON(201, definition), func() reply { a.Definitions[id] = definition; return asJSON(200, definition) })
}

func isSound(p *armcompute.GalleryImageProperties) bool {
	fits := func(value *string, longest int) bool { return value != nil && *value != "" && len(*value) <= longest }
	return p != nil && p.OSType != nil && p.OSState != nil && p.Identifier != nil &&
		fits(p.Identifier.Publisher, 128) && fits(p.Identifier.Offer, 64) && fits(p.Identifier.SKU, 64) &&
		!slices.ContainsFunc(p.Features, func(f *armcompute.GalleryImageFeature) bool {
			return !slices.Contains(featureValues[*f.Name], *f.Value)
		})
}

func (a *Azure) handleVersion(method, id string, body []byte) reply {
	existing, asked := a.Versions[id], &Version{}
	switch {
	case a.Definitions[parent(id)] == nil:
		return armError(404, "ParentResourceNotFound")
	case existing == nil && method != http.MethodPut:
		return armError(404, "ResourceNotFound")
	case method == http.MethodGet:
		return asJSON(200, existing.GalleryImageVersion)
	case a.isBusy(id):
		return armError(409, "OperationNotAllowed")
	case method == http.MethodDelete:
		return a.begin(id, reply{status: 202}, func() reply { delete(a.Versions, id); return done })
	case json.Unmarshal(body, &asked.GalleryImageVersion) != nil || asked.Properties == nil || asked.Properties.StorageProfile == nil:
		return armError(400, "InvalidParameter")
	case existing == nil:
		return a.createVersion(id, asked)
	case sourceOf(asked) != "" && sourceOf(asked) != existing.source:
		return armError(409, "PropertyChangeNotAllowed")
	case !hasSoundTargets(asked, *existing.Location):
		return armError(400, "InvalidParameter")
	}
	asked.Properties.PublishingProfile.PublishedDate = existing.Properties.PublishingProfile.PublishedDate
	existing.Tags, existing.Properties.PublishingProfile = asked.Tags, asked.Properties.PublishingProfile
	return a.replicate(id, existing, 200, armcompute.GalleryProvisioningStateUpdating)
}

func (a *Azure) createVersion(id string, version *Version) reply {
	parts := strings.Split(path.Base(id), ".")
	isNoNumber := func(part string) bool { _, err := strconv.ParseUint(part, 10, 31); return err != nil }
	if len(parts) != 3 || slices.ContainsFunc(parts, isNoNumber) || version.Location == nil || !hasSoundTargets(version, *version.Location) {
		return armError(400, "InvalidParameter")
	}
	version.source = sourceOf(version)
	disk, definition := a.Disks[version.source], a.Definitions[parent(id)].Properties
	image := a.Images[version.source]
	if image != nil && is(image.Properties.ProvisioningState, "Succeeded") && version.Properties.StorageProfile.Source != nil {
		disk = &image.disk
	}
	switch {
	case disk == nil:
		return armError(404, "SourceImageNotFound")
	case image == nil && slices.ContainsFunc(definition.Features, func(f *armcompute.GalleryImageFeature) bool { return *f.Value == "TrustedLaunchSupported" }):
		return armError(400, "InvalidParameter")
	case disk.state() != "Unattached" || *disk.Location != *version.Location || !is(disk.Properties.OSType, string(*definition.OSType)):
		return armError(400, "InvalidParameter")
	case version.Properties.SecurityProfile != nil && !slices.ContainsFunc(definition.Features, func(f *armcompute.GalleryImageFeature) bool { return *f.Name == "SecurityType" }):
		return armError(400, "InvalidParameter")
	case *cmp.Or(disk.Properties.HyperVGeneration, new(armcompute.HyperVGenerationV1)) != *definition.HyperVGeneration:
		return armError(409, "Conflict")
	}
	version.VHD, version.GiB = disk.blob.Name(), *cmp.Or(disk.Properties.DiskSizeGB, new(int32(1)))
	version.Name, version.ID, version.Properties.PublishingProfile.PublishedDate = new(path.Base(id)), new(provider+id), new(a.nextTime())
	a.Versions[id] = version
	return a.replicate(id, version, 201, armcompute.GalleryProvisioningStateCreating)
}

func sourceOf(version *Version) string {
	switch storage := version.Properties.StorageProfile; {
	case storage.Source != nil:
		return strings.TrimPrefix(*storage.Source.ID, provider)
	case storage.OSDiskImage != nil:
		return strings.TrimPrefix(*storage.OSDiskImage.Source.ID, provider)
	}
	return ""
}

// listVersions gives one on each page, by name.
func (a *Azure) listVersions(definition string, asked *url.URL) reply {
	if a.Definitions[definition] == nil {
		return armError(404, "ParentResourceNotFound")
	}
	page, query := armcompute.GalleryImageVersionList{Value: []*armcompute.GalleryImageVersion{}}, asked.Query()
	for _, id := range slices.Sorted(maps.Keys(a.Versions)) {
		if parent(id) == definition && path.Base(id) > query.Get("skiptoken") {
			query.Set("skiptoken", path.Base(id))
			page.Value, page.NextLink = append(page.Value, &a.Versions[id].GalleryImageVersion), new(a.URL+asked.Path+"?"+query.Encode())
			break
		}
	}
	return asJSON(200, page)
}

func hasSoundTargets(version *Version, source string) bool {
	if version.Properties.PublishingProfile == nil {
		return false
	}
	regions, replicas := version.Regions(), int32(0)
	for _, target := range version.Properties.PublishingProfile.TargetRegions {
		replicas += *cmp.Or(target.RegionalReplicaCount, new(int32(1)))
	}
	return slices.Contains(regions, source) && len(slices.Compact(slices.Sorted(slices.Values(regions)))) == len(regions) && replicas <= 100
}

// NoSuchRegion is one that every replication to fails.
const NoSuchRegion = "atlantis"

func (a *Azure) replicate(id string, version *Version, status int, meanwhile armcompute.GalleryProvisioningState) reply {
	version.Properties.ProvisioningState = &meanwhile
	return a.begin(id, asJSON(status, version.GalleryImageVersion), func() reply {
		if slices.Contains(version.Regions(), NoSuchRegion) {
			version.Properties.ProvisioningState = new(armcompute.GalleryProvisioningStateFailed)
			return armError(500, "ReplicationFailed")
		}
		version.Properties.ProvisioningState = new(armcompute.GalleryProvisioningStateSucceeded)
		return asJSON(200, version.GalleryImageVersion)
	})
}
