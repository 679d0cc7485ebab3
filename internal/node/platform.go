package node

// Platform is a kind of machine, as Ignition names it.
type Platform string

// The platforms.
const (
	QEMU  Platform = "qemu"
	AWS   Platform = "aws"
	Azure Platform = "azure"
	Metal Platform = "metal"
)

// Platforms lists them all.
var Platforms = []Platform{QEMU, AWS, Azure, Metal}

// PlatformDir holds one empty file, named after this boot's platform, for units' conditions.
const PlatformDir = "/run/imgbuild/platform"
