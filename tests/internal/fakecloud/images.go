package fakecloud

import (
	"cmp"
	"encoding/json"
	"net/http"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"
)

// Image is a managed one.
type Image struct {
	armcompute.Image
	source string
	disk   Disk
}

// isBeingCopied is true while an image or a version is being made from the resource.
func (a *Azure) isBeingCopied(source string) bool {
	for id, image := range a.Images {
		if image.source == source && a.isBusy(id) {
			return true
		}
	}
	for id, version := range a.Versions {
		if version.source == source && a.isBusy(id) {
			return true
		}
	}
	return false
}

func (a *Azure) handleImage(method, id string, body []byte) reply {
	image := a.Images[id]
	switch {
	case method == http.MethodPut:
		return a.createImage(id, body)
	case image == nil && method == http.MethodDelete:
		return reply{status: 204}
	case image == nil:
		return armError(404, "ResourceNotFound")
	case method == http.MethodGet:
		return asJSON(200, image.Image)
	case method != http.MethodDelete || a.isBeingCopied(id):
		return armError(409, "OperationNotAllowed")
	}
	return a.begin(id, reply{status: 202}, func() reply { delete(a.Images, id); return done })
}

func (a *Azure) createImage(id string, body []byte) reply {
	image := &Image{}
	if json.Unmarshal(body, &image.Image) != nil || image.Location == nil || image.Properties == nil || image.Properties.StorageProfile == nil {
		return armError(400, "InvalidParameter")
	}
	osDisk := image.Properties.StorageProfile.OSDisk
	if osDisk == nil || osDisk.OSType == nil || !is(osDisk.OSState, "Generalized") || osDisk.ManagedDisk == nil {
		return armError(400, "InvalidParameter")
	}
	image.source = strings.TrimPrefix(*osDisk.ManagedDisk.ID, provider)
	disk, generation := a.Disks[image.source], cmp.Or(image.Properties.HyperVGeneration, new(armcompute.HyperVGenerationTypesV1))
	switch {
	case disk == nil:
		return armError(404, "NotFound")
	case disk.state() != "Unattached" || *disk.Location != *image.Location || !is(disk.Properties.HyperVGeneration, string(*generation)):
		return armError(400, "InvalidParameter")
	}
	image.disk, image.Properties.ProvisioningState, a.Images[id] = *disk, new("Creating"), image
	return a.begin(id, asJSON(201, image.Image), func() reply {
		image.Properties.ProvisioningState = new("Succeeded")
		return asJSON(200, image.Image)
	})
}
