package layout

import (
	"fmt"
	"slices"

	"imgbuild/internal/contract/disklayout"
)

// Facts is what decides where the state partition goes.
type Facts struct {
	Disk
	// States is the result of FindStates. It matters only on a disk without a state partition.
	States []int64
}

// Action is what to do to the state's entry in the partition table.
type Action int

// The actions.
const (
	Keep Action = iota
	Grow
	// Adopt makes an entry for a file system that an earlier image left.
	Adopt
	Create
)

// Plan is an action, and the state's extent after it.
type Plan struct {
	Action Action
	Extent
}

// PlanState gives the state the rest of the disk, unless another partition follows it.
func PlanState(f Facts) (Plan, error) {
	state, exists := f.Partition(disklayout.StatePartition)
	if !exists {
		root, found := f.Partition(disklayout.RootPartition)
		if !found {
			return Plan{}, fmt.Errorf("the boot disk has no partition %d, which is the root's", disklayout.RootPartition)
		}
		return PlaceState(f.Size, root.Extent, f.States)
	}
	end := UsableEnd(f.Size)
	if state.End() >= end || slices.ContainsFunc(f.Partitions, func(p Partition) bool { return p.Start > state.Start }) {
		return Plan{Keep, state.Extent}, nil
	}
	return Plan{Grow, Extent{state.Start, end - state.Start}}, nil
}

// PlaceState plans for a disk that has no state partition. Writing an image over a disk
// replaces the table but not the state behind the root, so one of states is preferred.
func PlaceState(diskSize int64, root Extent, states []int64) (Plan, error) {
	end := UsableEnd(diskSize)
	for _, start := range states {
		if start >= root.End() {
			return Plan{Adopt, Extent{start, end - start}}, nil
		}
	}
	start := root.Start + 2*disklayout.RootSlot(root.Size)
	if end-start < disklayout.MinStateSize {
		const gibibyte = 1 << 30
		return Plan{}, fmt.Errorf("the disk has %.1f GiB and needs %d GiB or more; enlarge it and boot again",
			float64(diskSize)/gibibyte, (start+disklayout.MinStateSize)/gibibyte+1)
	}
	return Plan{Create, Extent{start, end - start}}, nil
}
