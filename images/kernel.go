package images

import (
	"errors"
	"io"
	"os"
	"slices"
	"strings"

	"imgbuild/artifacts"
	"imgbuild/images/internal/initramfs"
	"imgbuild/images/internal/uki"
	"imgbuild/internal/build/cache"
	"imgbuild/internal/build/secureboot"
	"imgbuild/internal/contract/cmdline"
	"imgbuild/internal/contract/esp"
)

var ownArguments = []string{
	"console=tty0", "console=ttyS0,115200", "quiet", "systemd.show_status=error",
	// The agent reports through the kernel's log, which is otherwise rate-limited.
	"printk.devkmsg=on",
	"panic=30",
	// AWS recommends this timeout for EBS. A udev rule restores the default on other NVMe disks.
	"nvme_core.io_timeout=4294967295",
}

// withOwnArguments leaves out the default serial console if the user names one: the kernel would print only to the first.
func withOwnArguments(users []string) []string {
	isSerial := func(argument string) bool { return strings.HasPrefix(argument, cmdline.SerialConsoleArgument) }
	own := slices.Clone(ownArguments)
	if slices.ContainsFunc(users, isSerial) {
		own = slices.DeleteFunc(own, isSerial)
	}
	return append(own, users...)
}

// bootParts are the parts of the unified kernel image. The pxe format serves them as separate files.
type bootParts struct {
	loader, stub, kernel, initramfs []byte
	kernelRelease                   string
	arguments                       []string
	signer                          *secureboot.Signer
}

func gatherBootParts(set *artifacts.Set, earlyArchive cache.Blob, config []byte, arguments []string, signer *secureboot.Signer) (bootParts, error) {
	stub, stubErr := set.Base.ReadFile("/usr/lib/systemd/boot/efi/linuxx64.efi.stub")
	loader, loaderErr := set.Base.ReadFile("/usr/lib/systemd/boot/efi/systemd-bootx64.efi")
	kernel, kernelErr := set.Kernel.Image.ReadAll()
	configArchive, configErr := initramfs.ConfigArchive(config)
	file, fileErr := os.Open(earlyArchive.Path)
	if err := errors.Join(stubErr, loaderErr, kernelErr, configErr, fileErr); err != nil {
		return bootParts{}, err
	}
	defer file.Close()
	early := make([]byte, earlyArchive.Size, int(earlyArchive.Size)+len(configArchive))
	_, err := io.ReadFull(file, early)
	early = append(early, configArchive...)
	return bootParts{loader, stub, kernel, early, set.Kernel.Release, arguments, signer}, err
}

func (b bootParts) kernelImage(commandLine string) ([]byte, error) {
	image, err := uki.Assemble(b.stub,
		uki.Section{Name: uki.OSRelease, Data: []byte(esp.OSRelease)},
		uki.Section{Name: uki.CommandLine, Data: []byte(commandLine)},
		uki.Section{Name: uki.KernelName, Data: []byte(b.kernelRelease)},
		uki.Section{Name: uki.Initramfs, Data: b.initramfs},
		uki.Section{Name: uki.Kernel, Data: b.kernel})
	if err != nil {
		return nil, err
	}
	return b.sign(image)
}

func (b bootParts) sign(program []byte) ([]byte, error) {
	if b.signer == nil {
		return program, nil
	}
	return b.signer.Sign(program)
}
