package netboot

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	ignition "github.com/coreos/ignition/v2/config/v3_7_experimental"
	"github.com/vincent-petithory/dataurl"

	"imgbuild/internal/contract/cmdline"
	"imgbuild/internal/contract/disklayout"
	"imgbuild/internal/contract/nodeconf"
	"imgbuild/internal/contract/paths"
)

func (m *machine) readEmbedded(ctx context.Context) (embedded nodeconf.Embedded, err error) {
	if m.Source == cmdline.FromISO {
		file, err := os.Open(isoDir + "/" + disklayout.EmbeddedFile)
		if err != nil {
			return embedded, err
		}
		defer file.Close()
		return nodeconf.ReadEmbedded(file)
	}
	if m.Config == "" {
		return embedded, nil
	}
	err = m.progress.Await(ctx, "the node config", func(ctx context.Context) (err error) {
		embedded.Config, err = get(ctx, m.Config)
		return err
	})
	if err == nil && !json.Valid(embedded.Config) {
		err = errors.New("the node config is no Ignition JSON")
	}
	return embedded, err
}

// readInstalledConfig reads apart from parsing, so that a read error is not taken for a torn config, which counts as none.
func readInstalledConfig(device io.ReaderAt) (nodeconf.Embedded, error) {
	partition := make([]byte, disklayout.ConfigPartitionSize)
	if _, err := device.ReadAt(partition, disklayout.ConfigStart); err != nil {
		return nodeconf.Embedded{}, fmt.Errorf("read the node config: %w", err)
	}
	embedded, _ := nodeconf.ReadEmbedded(bytes.NewReader(partition))
	return embedded, nil
}

// writeEmbedded keeps the disk's node config if this boot brought none.
func writeEmbedded(device *os.File, onDisk, brought nodeconf.Embedded) (err error) {
	wanted := brought
	if brought.Config == nil {
		wanted.Platform, wanted.Config = onDisk.Platform, onDisk.Config
	}
	wanted.Server = cmp.Or(brought.Server, onDisk.Server)
	partition := make([]byte, disklayout.ConfigPartitionSize)
	if wanted.Config != nil || wanted.Platform != "" || wanted.Server.IsValid() {
		if partition, err = wanted.Encode(); err != nil {
			return err
		}
	}
	return writeAt(device, disklayout.ConfigStart, bytes.NewReader(partition))
}

// roleIn is empty unless a node config itself holds a membership, as those of `imgbuild config` and `serve` do.
func roleIn(config []byte) nodeconf.Role {
	var membership struct{ Role nodeconf.Role }
	parsed, _, _ := ignition.ParseCompatibleVersion(config) // Ignition reports a bad one, later
	for _, file := range parsed.Storage.Files {
		if file.Path != paths.MembershipFile || file.Contents.Source == nil {
			continue
		}
		if decoded, err := dataurl.DecodeString(*file.Contents.Source); err == nil && json.Unmarshal(decoded.Data, &membership) == nil {
			return membership.Role
		}
	}
	return ""
}
