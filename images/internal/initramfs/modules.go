package initramfs

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"imgbuild/artifacts"
	"imgbuild/internal/build/fstree"
)

// drivers are the kernel modules needed to reach the boot disk and a node config. All others load later, from the root.
var drivers = []string{
	// File systems, and crc32c, which they load only at mount time.
	"erofs", "loop", "dm_verity", "ext4", "overlay", "xfs", "vfat", "nls_cp437", "nls_ascii", "crc32c_generic", "crc32c_intel",
	// systemd loads these at its start, and complains without them.
	"ip_tables", "autofs4",
	// QEMU and other hypervisors.
	"virtio_pci", "virtio_blk", "virtio_scsi", "virtio_net", "qemu_fw_cfg", "vmw_pvscsi", "vmxnet3", "xen_blkfront", "xen_netfront",
	// AWS and Azure.
	"nvme", "ena", "hv_vmbus", "hv_storvsc", "hv_netvsc", "pci_hyperv", "udf", "sr_mod", "isofs",
	// Servers' disks.
	"sd_mod", "ahci", "ata_piix", "mpt3sas", "mpi3mr", "mptsas", "mptspi", "megaraid_sas", "hpsa", "smartpqi", "aacraid", "vmd",
	"xhci_pci", "ehci_pci", "usb_storage", "uas",
	// Servers' network cards.
	"e1000", "e1000e", "igb", "igc", "ixgbe", "ixgbevf", "i40e", "iavf", "ice", "tg3", "bnxt_en", "mlx4_en", "mlx5_core", "r8169", "realtek",
}

func moduleName(file string) string {
	name, _, _ := strings.Cut(path.Base(file), ".ko")
	return strings.ReplaceAll(name, "-", "_")
}

// addModules copies the drivers, what they depend on, and modprobe's indexes.
func addModules(tree *fstree.Tree, kernel artifacts.Kernel) error {
	dir := kernel.ModuleDir()
	dependencies, err := kernel.Files.ReadFile(dir + "/modules.dep")
	if err != nil {
		return err
	}
	builtIn, err := kernel.Files.ReadFile(dir + "/modules.builtin")
	if err != nil {
		return err
	}
	missing := slices.Clone(drivers)
	found := func(file string) bool {
		before := len(missing)
		missing = slices.DeleteFunc(missing, func(name string) bool { return name == moduleName(file) })
		return len(missing) < before
	}
	for file := range strings.FieldsSeq(string(builtIn)) {
		found(file)
	}
	names := kernel.Files.Glob(dir + "/modules.*.bin")
	names = append(names, dir+"/modules.softdep", dir+"/modules.builtin.modinfo")
	for line := range strings.Lines(string(dependencies)) {
		if files := strings.Fields(strings.Replace(line, ":", "", 1)); found(files[0]) {
			for _, file := range files {
				names = append(names, path.Join(dir, file))
			}
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("the kernel %s lacks the modules %s", kernel.Release, strings.Join(missing, ", "))
	}
	for _, name := range names {
		tree.Put(name, kernel.Files.Get(name))
	}
	return nil
}
