package vm

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"imgbuild/internal/build/progress"
	"imgbuild/internal/build/tool"
)

// host is how this computer runs machines.
type host struct {
	// KVM is false where the CPU is emulated.
	KVM      bool
	firmware Firmware
}

func examineHost(ctx context.Context, log *progress.Log) (h host, err error) {
	if err := tool.Require(tool.QEMU, tool.QEMUImg); err != nil {
		return h, err
	}
	if h.firmware, err = FindFirmware(); err != nil {
		return h, err
	}
	if err := ProbeKVM(ctx, h.firmware); err != nil {
		log.Printf("emulating the CPU, so a boot takes minutes; KVM does not work here (%v)", err)
	} else {
		h.KVM = true
	}
	return h, nil
}

const usualCPUs = 2

// cpusEach is the processors for each of some machines. An emulated processor is busy even in an idle
// cluster, and one that waits for a core keeps its siblings spinning on the locks that it holds.
func (h host) cpusEach(machines, cores int) int {
	if h.KVM || machines*usualCPUs <= cores {
		return usualCPUs
	}
	return 1
}

// Firmware is a UEFI build and the template of its variable store.
type Firmware struct {
	Code, Variables string
	// SecureCode is the build that can enforce Secure Boot.
	SecureCode string
}

var knownFirmware = []Firmware{
	{"/usr/share/OVMF/OVMF_CODE_4M.fd", "/usr/share/OVMF/OVMF_VARS_4M.fd", "/usr/share/OVMF/OVMF_CODE_4M.secboot.fd"},
	{"/usr/share/edk2/x64/OVMF_CODE.4m.fd", "/usr/share/edk2/x64/OVMF_VARS.4m.fd", "/usr/share/edk2/x64/OVMF_CODE.secboot.4m.fd"},
	{"/usr/share/OVMF/OVMF_CODE.fd", "/usr/share/OVMF/OVMF_VARS.fd", "/usr/share/OVMF/OVMF_CODE.secboot.fd"},
}

// FindFirmware looks where distributions put OVMF.
func FindFirmware() (Firmware, error) {
	for _, firmware := range knownFirmware {
		if _, err := os.Stat(firmware.Code); err == nil {
			return firmware, nil
		}
	}
	return Firmware{}, errors.New("no UEFI firmware for QEMU; install with: sudo apt-get install ovmf")
}

// ProbeKVM runs the firmware under KVM, and is nil if that gets as far as
// looking for a disk. In some nested VMs /dev/kvm opens and every guest then dies.
func ProbeKVM(ctx context.Context, firmware Firmware) error {
	device, err := os.OpenFile("/dev/kvm", os.O_RDWR, 0)
	if err != nil {
		return err
	}
	device.Close()
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	cmd := tool.QEMU.Command(ctx, "-nodefaults", "-display", "none", "-serial", "stdio", "-machine", "q35", "-m", "256",
		"-accel", "kvm", "-cpu", "host", "-drive", flash(firmware.Code, true), "-drive", flash(firmware.Variables, false)+",snapshot=on")
	output, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		return err
	}
	defer func() {
		cancel()
		_ = cmd.Wait() // it was told to stop
	}()
	last := "no answer from the firmware"
	for lines := bufio.NewScanner(output); lines.Scan() && ctx.Err() == nil; {
		if last = lines.Text(); strings.Contains(last, "BdsDxe") {
			return nil
		}
		if strings.HasPrefix(last, "KVM") {
			break
		}
	}
	return fmt.Errorf("a test guest did not start: %s", last)
}
