package nodeconf

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"

	"imgbuild/internal/contract/disklayout"
	"imgbuild/internal/contract/platforms"
)

const embeddedVersion = 1

// Embedded is what `imgbuild embed` puts into the config partition: JSON, padded with zeros.
type Embedded struct {
	Version int `json:"version"`
	// Platform overrides the detected one.
	Platform platforms.Platform `json:"platform,omitempty"`
	// Config is a node config, as Ignition JSON.
	Config json.RawMessage `json:"config,omitempty"`
}

// Encode returns the whole partition.
func (s Embedded) Encode() ([]byte, error) {
	s.Version = embeddedVersion
	data, err := json.Marshal(s)
	if err != nil {
		return nil, err
	}
	if len(data) > disklayout.ConfigPartitionSize {
		return nil, fmt.Errorf("the node config takes %d KiB, and there is room for %d", len(data)>>10, disklayout.ConfigPartitionSize>>10)
	}
	return append(data, make([]byte, disklayout.ConfigPartitionSize-len(data))...), nil
}

// ReadEmbedded returns the zero value for a partition that holds none.
func ReadEmbedded(partition io.Reader) (embedded Embedded, err error) {
	data, err := io.ReadAll(io.LimitReader(partition, disklayout.ConfigPartitionSize))
	if data = bytes.TrimRight(data, "\x00"); err != nil || len(data) == 0 {
		return embedded, err
	}
	if json.Unmarshal(data, &embedded) != nil || embedded.Version != embeddedVersion {
		return Embedded{}, fmt.Errorf("the config partition holds no node config of version %d; write the image again", embeddedVersion)
	}
	return embedded, nil
}
