package uki

import (
	"crypto/sha256"
	"slices"
)

// measured is the order in which the stub measures these sections, wherever they lie.
var measured = []string{Kernel, OSRelease, CommandLine, Initramfs, KernelName, revocations, PolicyKey}

// Measure returns what the stub leaves in its PCR when it starts an image of these sections.
func Measure(stub []byte, sections ...Section) (pcr [sha256.Size]byte, err error) {
	own, err := Read(stub, revocations)
	sections = slices.Concat(sections, []Section{{revocations, own}})
	for _, name := range measured {
		if i := slices.IndexFunc(sections, func(s Section) bool { return s.Name == name }); i >= 0 {
			for _, event := range [][]byte{[]byte(name + "\x00"), sections[i].Data} {
				digest := sha256.Sum256(event)
				pcr = sha256.Sum256(slices.Concat(pcr[:], digest[:]))
			}
		}
	}
	return pcr, err
}
