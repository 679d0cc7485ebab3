package early

import (
	"strconv"
	"strings"

	"github.com/coreos/ignition/v2/config/v3_6_experimental/types"
)

// history is what Ignition did to this state on earlier boots.
type history struct{ attempted, completed bool }

// adapt makes a config, written for a blank machine, safe to apply again.
func (h history) adapt(config *types.Config) {
	storage := &config.Storage
	if h.attempted {
		for i, file := range storage.Files {
			if file.Contents.Source != nil && !strings.HasPrefix(file.Path, "/etc/") {
				storage.Files[i].Overwrite = new(true)
			}
		}
		for i, link := range storage.Links {
			if !strings.HasPrefix(link.Path, "/etc/") {
				storage.Links[i].Overwrite = new(true)
			}
		}
	}
	if !h.completed {
		return
	}
	for i := range storage.Directories {
		storage.Directories[i].Overwrite = nil
	}
	for i := range storage.Filesystems {
		storage.Filesystems[i].WipeFilesystem = nil
	}
	for i := range storage.Disks {
		storage.Disks[i].WipeTable = nil
		for j := range storage.Disks[i].Partitions {
			storage.Disks[i].Partitions[j].WipePartitionEntry = nil
		}
	}
}

// numberPartitions ties each partition that has only a label to the one on the
// disk with that label. Without a number, Ignition would make it a second time.
func numberPartitions(wanted []types.Partition, table string) {
	for line := range strings.Lines(table) {
		field, escaped, _ := strings.Cut(strings.TrimSpace(line), " ")
		number, numberErr := strconv.Atoi(field)
		label, labelErr := strconv.Unquote(`"` + escaped + `"`)
		for i, partition := range wanted {
			if numberErr == nil && labelErr == nil && partition.Number == 0 && partition.Label != nil && *partition.Label == label {
				wanted[i].Number = number
			}
		}
	}
}
