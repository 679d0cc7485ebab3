package images

import (
	"errors"
	"os"

	"imgbuild/artifacts"
	"imgbuild/images/internal/initramfs"
	"imgbuild/images/internal/uki"
	"imgbuild/internal/cache"
)

// bootParts are what a kernel image is made of. A network boot takes them one by one.
type bootParts struct {
	stub, osRelease, kernel, initramfs []byte
	kernelRelease                      string
	arguments                          []string
}

func gatherBootParts(set *artifacts.Set, earlyArchive cache.Blob, config []byte, arguments []string) (bootParts, error) {
	stub, stubErr := set.Base.ReadFile("/usr/lib/systemd/boot/efi/linuxx64.efi.stub")
	release, releaseErr := set.Base.ReadFile("/usr/lib/os-release")
	kernel, kernelErr := set.Kernel.Image.ReadAll()
	early, earlyErr := os.ReadFile(earlyArchive.Path)
	if err := errors.Join(stubErr, releaseErr, kernelErr, earlyErr); err != nil {
		return bootParts{}, err
	}
	early, err := initramfs.WithConfig(early, config)
	return bootParts{stub, release, kernel, early, set.Kernel.Release, arguments}, err
}

func (b bootParts) kernelImage(commandLine string) ([]byte, error) {
	return uki.Assemble(b.stub,
		uki.Section{Name: uki.OSRelease, Data: b.osRelease},
		uki.Section{Name: uki.CommandLine, Data: []byte(commandLine)},
		uki.Section{Name: uki.KernelName, Data: []byte(b.kernelRelease)},
		uki.Section{Name: uki.Initramfs, Data: b.initramfs},
		uki.Section{Name: uki.Kernel, Data: b.kernel})
}
