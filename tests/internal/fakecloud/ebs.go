package fakecloud

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/stretchr/testify/require"
)

const (
	ebsBlockSize = 512 << 10
	managedKey   = "aws/ebs"
)

// Snapshot is one in some region.
type Snapshot struct {
	Region, State, Description string
	// Key is empty if it is not encrypted.
	Key  string
	Tags map[string]string
	GiB  int64

	disk            *os.File
	sums            map[int64][sha256.Size]byte
	completed       bool
	missing, taking lasting
}

// Disk returns the path of a file with what a volume made from the snapshot would hold, as far as so many bytes.
// In an encrypted snapshot, a block that was never written reads as noise.
func (a *AWS) Disk(snapshot *Snapshot, size int64) string {
	a.mu.Lock()
	defer a.mu.Unlock()
	for index := range size / ebsBlockSize {
		if _, written := snapshot.sums[index]; !written && snapshot.Key != "" {
			_, err := snapshot.disk.WriteAt([]byte(rand.Text()), index*ebsBlockSize)
			require.NoError(a.tb, err)
		}
	}
	require.NoError(a.tb, snapshot.disk.Truncate(size))
	return snapshot.disk.Name()
}

func ebsError(status int, code, message string) reply {
	return reply{status, http.Header{"X-Amzn-Errortype": {code}}, fmt.Sprintf(`{"Message": %q}`, message)}
}

func invalid(message string) reply { return ebsError(400, "ValidationException", message) }

var blockPath = regexp.MustCompile(`^/snapshots/(snap-\w+)/blocks/(\d+)$`)

func (a *AWS) serveEBS(w http.ResponseWriter, r *http.Request, region string, body []byte) {
	operation, handle := "unknown", func() reply { return ebsError(404, "UnknownOperationException", r.URL.Path) }
	if block := blockPath.FindStringSubmatch(r.URL.Path); block != nil && r.Method == http.MethodPut {
		sum := sha256.Sum256(body)
		index, _ := strconv.ParseInt(block[2], 10, 64) // it is digits
		operation, handle = "PutSnapshotBlock", a.inOpenSnapshot(region, block[1], func(s *Snapshot) reply { return a.putBlock(s, r.Header, index, body, sum) })
	} else if id, is := strings.CutPrefix(r.URL.Path, "/snapshots/completion/"); is && r.Method == http.MethodPost {
		operation, handle = "CompleteSnapshot", a.inOpenSnapshot(region, id, func(s *Snapshot) reply { return complete(s, r.Header) })
	} else if r.URL.Path == "/snapshots" && r.Method == http.MethodPost {
		operation, handle = "StartSnapshot", func() reply { return a.startSnapshot(region, body) }
	}
	a.serve(w, operation, handle, func(fault Fault) reply {
		odd := a.calls[operation]%2 == 1
		switch {
		case fault == Deny:
			return ebsError(402, "ServiceQuotaExceededException", "over the quota")
		case fault == Throttle:
			return ebsError(400, map[bool]string{true: "RequestThrottledException", false: "ThrottlingException"}[odd], "slow down")
		case operation == "PutSnapshotBlock" && odd:
			return invalid("Failed to read block data")
		}
		return ebsError(500, "InternalServerException", "try again")
	})
}

func (a *AWS) startSnapshot(region string, body []byte) reply {
	var input struct {
		VolumeSize                                            int64
		ClientToken, Description, KmsKeyArn, ParentSnapshotID string
		Timeout                                               *int
		Encrypted                                             *bool
		Tags                                                  []struct{ Key, Value string }
	}
	err := json.Unmarshal(body, &input)
	encrypted := input.Encrypted != nil && *input.Encrypted
	switch first, replayed := a.tokens[input.ClientToken]; {
	case err != nil || input.VolumeSize < 1 || input.VolumeSize > 65536 || len(input.ClientToken) > 64:
		return invalid("the volume size or the client token")
	case input.Timeout != nil && (*input.Timeout < 10 || *input.Timeout > 4320):
		return invalid("the timeout")
	case input.KmsKeyArn != "" && (!encrypted || !strings.Contains(input.KmsKeyArn, ":"+region+":")) || encrypted && input.ParentSnapshotID != "":
		return invalid("the key")
	case input.KmsKeyArn != "" && !strings.Contains(input.KmsKeyArn, ":key/"):
		return invalid("the key is an alias")
	case replayed && first.input != string(body):
		return ebsError(409, "ConflictException", "the client token was used with other input")
	case replayed:
		return reply{201, nil, fmt.Sprintf(`{"SnapshotId": %q, "BlockSize": %d, "Status": "pending"}`, first.id, ebsBlockSize)}
	}
	id := a.newID("snap")
	snapshot := &Snapshot{
		Region: region, State: "pending", Description: input.Description, GiB: input.VolumeSize, Tags: map[string]string{},
		disk: a.newDisk(id, input.VolumeSize<<30), sums: map[int64][sha256.Size]byte{}, missing: lasting(a.Slowness), taking: lasting(a.Slowness),
	}
	if encrypted || a.EncryptsByDefault {
		snapshot.Key = cmp.Or(input.KmsKeyArn, managedKey)
	}
	for _, tag := range input.Tags {
		snapshot.Tags[tag.Key] = tag.Value
	}
	a.Snapshots[id], a.tokens[cmp.Or(input.ClientToken, id)] = snapshot, replay{string(body), id}
	return reply{201, nil, fmt.Sprintf(`{"SnapshotId": %q, "BlockSize": %d, "Status": "pending"}`, id, ebsBlockSize)}
}

func (a *AWS) findSnapshot(region, id string) *Snapshot {
	if snapshot := a.Snapshots[id]; snapshot != nil && snapshot.Region == region && snapshot.missing.over() {
		return snapshot
	}
	return nil
}

func (a *AWS) inOpenSnapshot(region, id string, handle func(*Snapshot) reply) func() reply {
	return func() reply {
		snapshot := a.findSnapshot(region, id)
		if snapshot == nil {
			return ebsError(404, "ResourceNotFoundException", id)
		}
		if snapshot.completed || snapshot.State != "pending" {
			return invalid("the snapshot takes no more writes")
		}
		return handle(snapshot)
	}
}

func (a *AWS) putBlock(s *Snapshot, header http.Header, index int64, block []byte, sum [sha256.Size]byte) reply {
	switch {
	case len(block) != ebsBlockSize || header.Get("X-Amz-Data-Length") != strconv.Itoa(ebsBlockSize):
		return invalid("the block's length")
	case header.Get("X-Amz-Checksum-Algorithm") != "SHA256" || header.Get("X-Amz-Checksum") != base64.StdEncoding.EncodeToString(sum[:]):
		return invalid("the block's checksum")
	case index >= s.GiB<<30/ebsBlockSize:
		return invalid("the block's index")
	}
	s.sums[index] = sum
	if _, err := s.disk.WriteAt(block, index*ebsBlockSize); err != nil {
		a.tb.Error(err)
	}
	return reply{201, nil, "{}"}
}

// AggregateChecksum is over the blocks' raw digests, by ascending index.
func AggregateChecksum(sums map[int64][sha256.Size]byte) string {
	hash := sha256.New()
	for _, index := range slices.Sorted(maps.Keys(sums)) {
		sum := sums[index]
		hash.Write(sum[:])
	}
	return base64.StdEncoding.EncodeToString(hash.Sum(nil))
}

func complete(s *Snapshot, header http.Header) reply {
	isLinear := header.Get("X-Amz-Checksum-Algorithm") == "SHA256" && header.Get("X-Amz-Checksum-Aggregation-Method") == "LINEAR"
	if sum := header.Get("X-Amz-Checksum"); header.Get("X-Amz-Changedblockscount") != strconv.Itoa(len(s.sums)) || sum != "" && (!isLinear || sum != AggregateChecksum(s.sums)) {
		s.State = "error"
		return invalid("the count of blocks, or their checksum")
	}
	s.completed = true
	return reply{202, nil, `{"Status": "pending"}`}
}
