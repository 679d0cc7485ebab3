package artifacts

import (
	"context"
	"errors"
	"slices"

	"imgbuild/artifacts/internal/gobuild"
	"imgbuild/artifacts/internal/lock"
	"imgbuild/internal/build/fstree"
	"imgbuild/internal/build/tool"
	"imgbuild/internal/build/toolbox"
)

var (
	basePackages = []string{
		"?essential", "mawk", "base-passwd", "login", "passwd", "sudo", "procps", "tzdata", "netbase", "ca-certificates",
		"systemd", "systemd-sysv", "systemd-resolved", "systemd-timesyncd", "systemd-cryptsetup", "udev", "kmod",
		"dbus-broker", "libpam-systemd", "libnss-myhostname", "openssh-server",
		"iproute2", "iptables", "nftables", "conntrack", "ethtool", "runc",
		"e2fsprogs", "dosfstools", "gdisk", "erofs-utils", "libinih1", "liburcu8t64",
	}
	// unpackedPackages skip their dependencies: xfsprogs would bring Python.
	unpackedPackages = []string{"systemd-boot-efi", "xfsprogs"}
	// runtimePackages are unpacked too. crun has the id-mapped mounts that user namespaces need, which Debian's runc
	// lacks, and containerd confines containers only if it finds AppArmor's parser.
	runtimePackages = []string{"apparmor", "crun", "libyajl2"}
	kernelPackages  = []string{"linux-image-amd64"}
	loaderPackages  = []string{"ipxe"}
	// firmwarePackages serve the network cards and disk controllers of common servers.
	firmwarePackages = []string{
		"firmware-bnx2", "firmware-bnx2x", "firmware-intel-misc", "firmware-linux-free", "firmware-misc-nonfree", "firmware-qlogic", "firmware-realtek",
	}
	// toolPackages run on the build host.
	toolPackages = []string{"erofs-utils", "kmod"}
)

type packagePins struct{ base, unpacked, runtime, kernel, firmware, tools, compiler, loaders []lock.Pin }

func (p *Plan) pinPackages(ctx context.Context) (err error) {
	base := slices.Concat(basePackages, p.spec.OS.Packages)
	slices.Sort(base)
	// Only a warning, since a name may be a virtual package's, which is pinned as the package that provides it.
	for _, name := range p.lock.Unaccounted("debian/base", p.spec.OS.Packages) {
		p.log.Warnf("%s pins no package %s, so the image lacks it unless another provides it; run `imgbuild lock`", p.spec.LockFile(), name)
	}
	var firmware []string
	if p.spec.IsForMetal() {
		firmware = firmwarePackages
	}
	for _, set := range []struct {
		name    string
		request []string
		resolve func(context.Context, []string) ([]lock.Pin, error)
		pins    *[]lock.Pin
	}{
		{"base", slices.Compact(base), p.debian.Resolve, &p.packages.base},
		{"unpacked", unpackedPackages, p.debian.ResolveWithoutDependencies, &p.packages.unpacked},
		{"runtime", runtimePackages, p.debian.ResolveWithoutDependencies, &p.packages.runtime},
		{"kernel", kernelPackages, p.debian.ResolveMetapackages, &p.packages.kernel},
		{"firmware", firmware, p.debian.ResolveWithoutDependencies, &p.packages.firmware},
		{"netboot", loaderPackages, p.debian.ResolveWithoutDependencies, &p.packages.loaders},
		{"tools", toolPackages, p.debian.Resolve, &p.packages.tools},
		{"compiler", gobuild.CompilerPackages, p.debian.Resolve, &p.packages.compiler},
	} {
		if set.request == nil {
			continue
		}
		*set.pins, err = p.lock.Pins("debian/"+set.name, set.request, func() ([]lock.Pin, error) { return set.resolve(ctx, set.request) })
		if err != nil {
			return err
		}
	}
	// A package that the spec has installed stays whole.
	p.packages.runtime = slices.DeleteFunc(slices.Clone(p.packages.runtime), func(pin lock.Pin) bool {
		return slices.ContainsFunc(p.packages.base, func(installed lock.Pin) bool { return installed.Name == pin.Name })
	})
	return nil
}

func (s *Session) toolbox(ctx context.Context, pins []lock.Pin) *toolbox.Box {
	return toolbox.New(lock.Key(pins), s.store, func() (*fstree.Tree, error) { return s.debian.Unpack(ctx, pins) })
}

// Tools pins and returns the build tools alone, for reading images back.
func (s *Session) Tools(ctx context.Context) (*toolbox.Box, error) {
	pins, err := s.lock.Pins("debian/tools", toolPackages, func() ([]lock.Pin, error) { return s.debian.Resolve(ctx, toolPackages) })
	return s.toolbox(ctx, pins), err
}

func (p *Plan) baseOS(ctx context.Context) (*fstree.Tree, error) {
	base, err := p.debian.Install(ctx, p.packages.base, p.host[tool.Mmdebstrap.Name])
	if err != nil {
		return nil, err
	}
	unpacked, err := p.debian.Unpack(ctx, p.packages.unpacked)
	if err != nil {
		return nil, err
	}
	runtime, err := p.debian.Unpack(ctx, p.packages.runtime)
	if err != nil {
		return nil, err
	}
	trimRuntime(runtime)
	base.Merge(unpacked)
	base.Merge(runtime)
	return base, nil
}

// trimRuntime drops AppArmor's profiles for desktop programs, and keeps the folders that users' own profiles include from.
func trimRuntime(files *fstree.Tree) {
	for _, name := range files.Glob("/etc/apparmor.d/*") {
		if !files.Get(name).IsDir() {
			files.Remove(name)
		}
	}
	files.RemoveMatching("/etc/init.d/apparmor", fstree.LibraryDir+"/libcrun.a")
}

// BootLoaders are iPXE, driving the network through the firmware's own driver.
type BootLoaders struct{ UEFI, BIOS []byte }

func (p *Plan) bootLoaders(ctx context.Context) (BootLoaders, error) {
	files, err := p.debian.Unpack(ctx, p.packages.loaders)
	if err != nil {
		return BootLoaders{}, withHashRemedy(err)
	}
	uefi, uefiErr := files.ReadFile("/usr/lib/ipxe/snponly.efi")
	bios, biosErr := files.ReadFile("/usr/lib/ipxe/undionly.kpxe")
	return BootLoaders{uefi, bios}, errors.Join(uefiErr, biosErr)
}
