package early

import (
	"crypto/sha256"
	"fmt"
	"strings"

	"imgbuild/firstboot/internal/host"
)

// filesystemFacts is what the state partition holds.
type filesystemFacts struct {
	device  string
	isState bool
	// signatures names any other data on it.
	signatures string
	// backup is a backup superblock of the state, and unused is true if nothing was ever stored in that file system.
	backup host.Ext4Backup
	unused bool
}

type filesystemPlan int

const (
	checkFilesystem filesystemPlan = iota
	formatFilesystem
	repairFilesystem
)

// planFilesystem formats only a partition with no known signature, and no trace of a state that was used.
func planFilesystem(f filesystemFacts) (filesystemPlan, error) {
	switch {
	case f.isState:
		return checkFilesystem, nil
	case f.signatures != "":
		return checkFilesystem, fmt.Errorf("the place for the state, %s, holds other data (%s); it was left untouched: wipe the disk to use it", f.device, f.signatures)
	case f.backup.Found() && !f.unused:
		return repairFilesystem, nil
	}
	return formatFilesystem, nil
}

// containerdFacts names the image that is booting, and the one whose layers containerd's state refers to, if any.
type containerdFacts struct{ imageID, importedID string }

type containerdPlan struct{ deleteState bool }

// planContainerd treats containerd's state as a cache, since it refers to layers that another image may lack.
func planContainerd(f containerdFacts) containerdPlan {
	return containerdPlan{deleteState: f.importedID != f.imageID}
}

// ignitionFacts is what is booting, and what earlier boots left in the state.
type ignitionFacts struct {
	imageID string
	// embeddedConfig is the node config in the config partition, or nil.
	embeddedConfig []byte
	// hasApplied is true if appliedFile exists, and applied is its text.
	hasApplied bool
	applied    string
	// hasLayersDir is true if layersDir exists, and layers names its entries.
	hasLayersDir bool
	layers       []string
}

type ignitionPlan struct {
	// layer names this image's layer over /etc.
	layer string
	run   bool
	// past and deleteLayers are set only for a run.
	past         history
	deleteLayers []string
}

// planIgnition runs Ignition once per image, into an empty layer, so that a power cut leaves
// no half-applied config. The previous image's layer is kept, as it may hold edits made by hand.
func planIgnition(f ignitionFacts) (ignitionPlan, error) {
	if f.hasApplied && f.applied == "" {
		return ignitionPlan{}, fmt.Errorf("%s is empty, so it is unknown which image was applied; nothing was changed", strings.TrimPrefix(appliedFile, sysroot))
	}
	plan := ignitionPlan{layer: f.imageID}
	if f.embeddedConfig != nil {
		// The same image with another node config embedded counts as another image.
		plan.layer += fmt.Sprintf("-%.8x", sha256.Sum256(f.embeddedConfig))
	}
	if f.applied == plan.layer {
		return plan, nil
	}
	plan.run, plan.past = true, history{attempted: f.hasLayersDir, completed: f.hasApplied}
	for _, layer := range f.layers {
		if layer != f.applied {
			plan.deleteLayers = append(plan.deleteLayers, layer)
		}
	}
	return plan, nil
}
