package cloud

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"imgbuild/firstboot/internal/host"
)

// PrintDiskName is run by udev, with a kind of disk and the kernel's name for one. It prints what the cloud calls it.
func PrintDiskName(_ context.Context, args []string) error {
	if len(args) != 2 {
		return errors.New("usage: imgbuild-node disk-name ebs|azure-nvme|azure-scsi DISK")
	}
	name, err := diskName(args[0], args[1])
	if err == nil {
		fmt.Println("IMGBUILD_DISK=" + name)
	}
	return err
}

func diskName(kind, disk string) (string, error) {
	switch kind {
	case "ebs":
		identity, err := identifyController("/dev/" + disk)
		if err != nil {
			return "", err
		}
		return ebsName(identity)
	case "azure-nvme":
		return azureNVMeLUN(host.ReadLine("/sys/block/" + disk + "/nsid"))
	case "azure-scsi":
		address, err := filepath.EvalSymlinks("/sys/block/" + disk + "/device")
		return azureSCSILUN(address), err
	}
	return "", fmt.Errorf("%q is no kind of disk", kind)
}

var mappingName = regexp.MustCompile(`^(?:/dev/)?([a-z]+[0-9]*)[ \x00]*$`)

// ebsName is the name in the instance's block device mapping, such as sdf.
func ebsName(identity []byte) (string, error) {
	const vendorSpecific, length = 3072, 32
	found := mappingName.FindSubmatch(identity[vendorSpecific:][:length])
	if found == nil {
		return "", errors.New("the controller gives no mapping name")
	}
	return string(found[1]), nil
}

func azureNVMeLUN(namespace string) (string, error) {
	const firstDataDisk = 2 // 1 is the boot disk
	id, err := strconv.Atoi(namespace)
	if err != nil || id < firstDataDisk {
		return "", fmt.Errorf("the namespace %q is no data disk", namespace)
	}
	return strconv.Itoa(id - firstDataDisk), nil
}

// azureSCSILUN is the last field of an address such as 1:0:0:3.
func azureSCSILUN(address string) string { return address[strings.LastIndex(address, ":")+1:] }

// adminCommand is the kernel's struct nvme_passthru_cmd.
type adminCommand struct {
	opcode     uint8
	_          [23]byte
	address    uint64
	_          uint32
	dataLength uint32
	word10     uint32
	_          [28]byte
}

func identifyController(device string) ([]byte, error) {
	const adminIoctl, identify, controller, size = 0xC0484E41, 0x06, 1, 4096
	disk, err := os.Open(device)
	if err != nil {
		return nil, err
	}
	defer disk.Close()
	identity := make([]byte, size)
	var pinned runtime.Pinner
	pinned.Pin(&identity[0])
	defer pinned.Unpin()
	command := adminCommand{opcode: identify, address: uint64(uintptr(unsafe.Pointer(&identity[0]))), dataLength: size, word10: controller}
	if status, _, errno := unix.Syscall(unix.SYS_IOCTL, disk.Fd(), adminIoctl, uintptr(unsafe.Pointer(&command))); errno != 0 || status != 0 {
		return nil, fmt.Errorf("identify %s: status %d: %w", device, status, errno)
	}
	return identity, nil
}
