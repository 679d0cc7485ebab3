// Package pxe is the format of a build's pxe folder, which a build writes and the netboot server reads.
package pxe

// Dir is the folder in a build's output. It holds the files below, and disklayout.RootFile and disklayout.FrameFile.
const (
	Dir             = "pxe"
	KernelFile      = "vmlinuz"
	InitramfsFile   = "initramfs.img"
	ScriptFile      = "boot.ipxe"
	UEFILoader      = "ipxe.efi"
	BIOSLoader      = "undionly.kpxe"
	DescriptionFile = "netboot.json"
)

// FormatVersion is the version of Description.
const FormatVersion = 1

// Description is the content of DescriptionFile: what a server needs to write iPXE scripts of its own.
type Description struct {
	Version int    `json:"version"`
	ImageID string `json:"imageID"`
	// Arguments is the kernel command line, without the files' location and the choice of install or live boot.
	Arguments []string `json:"arguments"`
}
