package netboot

import "imgbuild/images/internal/pxe"

// The pxe folder in a build's output, and the files in it.
const (
	Dir             = pxe.Dir
	KernelFile      = pxe.KernelFile
	InitramfsFile   = pxe.InitramfsFile
	ScriptFile      = pxe.ScriptFile
	UEFILoader      = pxe.UEFILoader
	BIOSLoader      = pxe.BIOSLoader
	DescriptionFile = pxe.DescriptionFile
)

// FormatVersion is the version of Description.
const FormatVersion = pxe.FormatVersion

// Description is the content of DescriptionFile.
type Description = pxe.Description

// StaticScript returns an iPXE script that boots from any HTTP server that serves the pxe folder.
func StaticScript(arguments []string) []byte { return pxe.StaticScript(arguments) }
