package node

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
)

// ConfigPartitionSize is the room for a Stamp.
const ConfigPartitionSize = 1 << 20

const stampVersion = 1

// Stamp is what `imgbuild embed` puts into the config partition: JSON, padded with zeros.
type Stamp struct {
	Version int `json:"version"`
	// Platform overrides the detected one.
	Platform Platform `json:"platform,omitempty"`
	// Config is a node config, as Ignition JSON.
	Config json.RawMessage `json:"config,omitempty"`
}

// Encode returns the whole partition.
func (s Stamp) Encode() ([]byte, error) {
	s.Version = stampVersion
	data, err := json.Marshal(s)
	if err != nil {
		return nil, err
	}
	if len(data) > ConfigPartitionSize {
		return nil, fmt.Errorf("the node config takes %d KiB, and there is room for %d", len(data)>>10, ConfigPartitionSize>>10)
	}
	return append(data, make([]byte, ConfigPartitionSize-len(data))...), nil
}

// ReadStamp returns the zero value for a partition that holds none.
func ReadStamp(partition io.Reader) (stamp Stamp, err error) {
	data, err := io.ReadAll(io.LimitReader(partition, ConfigPartitionSize))
	if data = bytes.TrimRight(data, "\x00"); err != nil || len(data) == 0 {
		return stamp, err
	}
	if json.Unmarshal(data, &stamp) != nil || stamp.Version != stampVersion {
		return Stamp{}, fmt.Errorf("the config partition holds no node config of version %d; write the image again", stampVersion)
	}
	return stamp, nil
}
