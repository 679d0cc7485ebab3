package fakecloud

import (
	"bytes"
	"crypto/md5"
	"crypto/rand"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path"
	"slices"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"
)

// Disk is a managed one.
type Disk struct {
	armcompute.Disk
	blob      *os.File
	signature string
}

// BlobStore holds the page blobs behind disks.
type BlobStore interface {
	// Create returns a URL that may write to a new blob.
	Create(size int64) string
	// Download copies the latest blob into a file.
	Download(into *os.File)
}

func (d *Disk) state() string { return string(*d.Properties.DiskState) }

func (d *Disk) setState(state armcompute.DiskState) { d.Properties.DiskState = &state }

func is[T ~string](value *T, want string) bool { return value != nil && string(*value) == want }

func (a *Azure) handleDisk(method, id string, body []byte) reply {
	disk := a.Disks[id]
	switch {
	case method == http.MethodPut:
		return a.createDisk(id, body)
	case disk == nil && method == http.MethodDelete:
		return reply{status: 204}
	case disk == nil:
		return armError(404, "ResourceNotFound")
	case method == http.MethodGet:
		return asJSON(200, disk.Disk)
	case disk.state() == "ActiveUpload":
		return armError(409, "OperationNotAllowed")
	case method == http.MethodDelete:
		if a.isBeingCopied(id) {
			return armError(409, "OperationNotAllowed")
		}
		return a.begin(id, reply{status: 202}, func() reply { delete(a.Disks, id); return done })
	}
	var update armcompute.DiskUpdate
	if json.Unmarshal(body, &update) != nil || disk.state() != "Unattached" || int64(*update.Properties.DiskSizeGB)<<30 < *disk.Properties.CreationData.UploadSizeBytes {
		return armError(400, "BadRequest")
	}
	return a.begin(id, reply{status: 202}, func() reply { disk.Properties.DiskSizeGB = update.Properties.DiskSizeGB; return asJSON(200, disk.Disk) })
}

func (a *Azure) createDisk(id string, body []byte) reply {
	const footer, smallest, largest = 512, 20972032, 35183298347520
	disk := &Disk{}
	if json.Unmarshal(body, &disk.Disk) != nil || disk.Location == nil || disk.Properties == nil || disk.Properties.CreationData == nil {
		return armError(400, "BadRequest")
	}
	data := disk.Properties.CreationData
	if size := data.UploadSizeBytes; !is(data.CreateOption, "Upload") || size == nil || *size < smallest || *size > largest || (*size-footer)%(1<<20) != 0 {
		return armError(400, "BadRequest")
	}
	if existing := a.Disks[id]; existing != nil && existing.state() != "ReadyToUpload" {
		return armError(409, "OperationNotAllowed")
	}
	disk.blob, disk.Properties.ProvisioningState = a.newDisk(rand.Text(), *data.UploadSizeBytes), new("Updating")
	disk.setState(armcompute.DiskStateReadyToUpload)
	a.Disks[id] = disk
	return a.begin(id, asJSON(202, disk.Disk), func() reply { disk.Properties.ProvisioningState = new("Succeeded"); return asJSON(200, disk.Disk) })
}

func (a *Azure) grantAccess(_, id string, body []byte) reply {
	var grant armcompute.GrantAccessData
	disk := a.Disks[id]
	switch {
	case disk == nil:
		return armError(404, "ResourceNotFound")
	case json.Unmarshal(body, &grant) != nil || !is(grant.Access, "Write") || grant.DurationInSeconds == nil:
		return armError(400, "BadRequest")
	case !is(disk.Properties.ProvisioningState, "Succeeded") || !slices.Contains([]string{"ReadyToUpload", "ActiveUpload"}, disk.state()):
		return armError(409, "OperationNotAllowed")
	}
	return a.begin(id, reply{status: 202}, func() reply {
		disk.signature = rand.Text()
		disk.setState(armcompute.DiskStateActiveUpload)
		url := fmt.Sprintf("%s/blobs/%s/abcd?sig=%s", a.URL, path.Base(id), disk.signature)
		if a.Blobs != nil {
			url = a.Blobs.Create(*disk.Properties.CreationData.UploadSizeBytes)
		}
		return asJSON(200, armcompute.AccessURI{AccessSAS: &url})
	})
}

func (a *Azure) revokeAccess(_, id string, _ []byte) reply {
	disk := a.Disks[id]
	if disk == nil {
		return armError(404, "ResourceNotFound")
	}
	return a.begin(id, reply{status: 202}, func() reply {
		if disk.state() != "ActiveUpload" {
			return done
		}
		if disk.signature = ""; a.Blobs != nil {
			a.Blobs.Download(disk.blob)
		}
		if !isFixedVHD(disk.blob, *disk.Properties.CreationData.UploadSizeBytes) {
			disk.setState(armcompute.DiskStateReadyToUpload)
			return armError(400, "InvalidVhd")
		}
		disk.setState(armcompute.DiskStateUnattached)
		return done
	})
}

func isFixedVHD(blob *os.File, size int64) bool {
	footer, number := make([]byte, 512), binary.BigEndian
	if _, err := blob.ReadAt(footer, size-512); err != nil {
		return false
	}
	stored := number.Uint32(footer[64:])
	clear(footer[64:68])
	var sum uint32
	for _, b := range footer {
		sum += uint32(b)
	}
	return string(footer[:8]) == "conectix" && number.Uint32(footer[8:]) == 2 && number.Uint32(footer[12:]) == 0x00010000 &&
		bytes.Equal(footer[16:24], bytes.Repeat([]byte{0xff}, 8)) && int64(number.Uint64(footer[40:])) == size-512 && int64(number.Uint64(footer[48:])) == size-512 &&
		number.Uint32(footer[56:]) != 0 && number.Uint32(footer[60:]) == 2 && stored == ^sum && bytes.Equal(footer[84:], make([]byte, 428))
}

// preparePage hashes outside the lock, so that requests really run in parallel.
func (a *Azure) preparePage(r *http.Request, body []byte) func() reply {
	sum := md5.Sum(body)
	refuse := func(status int, code string) reply { return reply{status, http.Header{"X-Ms-Error-Code": {code}}, ""} }
	return func() reply {
		disk := a.Disks["/disks/"+path.Base(path.Dir(r.URL.Path))]
		var first, last int64
		_, err := fmt.Sscanf(r.Header.Get("X-Ms-Range"), "bytes=%d-%d", &first, &last)
		switch given := r.Header.Get("Content-Md5"); {
		case disk == nil || disk.signature == "" || r.URL.Query().Get("sig") != disk.signature:
			return refuse(403, "AuthenticationFailed")
		case r.Method != http.MethodPut || r.URL.Query().Get("comp") != "page" || r.Header.Get("X-Ms-Page-Write") != "update":
			return refuse(400, "ApiNotSupportedForAccount") // Put Blob above all: the blob exists
		case len(body) > 4<<20:
			return refuse(413, "RequestBodyTooLarge")
		case err != nil || first%512 != 0 || len(body)%512 != 0 || last != first+int64(len(body))-1 || last >= *disk.Properties.CreationData.UploadSizeBytes:
			return refuse(416, "InvalidPageRange")
		case given != "" && given != base64.StdEncoding.EncodeToString(sum[:]):
			return refuse(400, "Md5Mismatch")
		}
		if _, err := disk.blob.WriteAt(body, first); err != nil {
			a.tb.Error(err)
		}
		return reply{status: 201}
	}
}
