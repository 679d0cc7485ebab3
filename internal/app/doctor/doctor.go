// Package doctor checks that this host can build and boot images.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"

	"imgbuild/artifacts"
	"imgbuild/internal/app/vm"
	"imgbuild/internal/build/cache"
	"imgbuild/internal/build/progress"
	"imgbuild/internal/build/tool"
)

// Finding is the result of one check.
type Finding struct {
	Name string `json:"name"`
	OK   bool   `json:"ok"`
	// Optional marks a check whose failure only makes work slower.
	Optional bool   `json:"optional"`
	Problem  string `json:"problem,omitempty"`
}

// BuildTools lists the programs that a build runs.
func BuildTools() []tool.Tool {
	tools := []tool.Tool{tool.Go, tool.AptGet, tool.DpkgDeb, tool.Mmdebstrap}
	if os.Geteuid() != 0 {
		tools = append(tools, tool.NewUIDMap)
	}
	return tools
}

// Examine runs every check, and reaches no network.
func Examine(ctx context.Context) (findings []Finding) {
	add := func(name string, optional bool, err error) bool {
		finding := Finding{Name: name, OK: err == nil, Optional: optional}
		if err != nil {
			finding.Problem = err.Error()
		}
		findings = append(findings, finding)
		return finding.OK
	}
	add("processor", false, checkProcessor())
	hasTools := add("build tools", false, tool.Require(BuildTools()...))
	add("Debian's keys", false, artifacts.CheckKeyring())
	if hasTools {
		add("user namespaces", false, checkNamespaces(ctx))
		add("cache and Go version", false, checkCache(ctx))
	}
	hasQEMU := add("QEMU", false, tool.Require(tool.QEMU, tool.QEMUImg))
	firmware, err := vm.FindFirmware()
	if add("UEFI firmware", false, err) && hasQEMU {
		if err = vm.ProbeKVM(ctx, firmware); err != nil {
			err = fmt.Errorf("%w; `run` and `test` will emulate the CPU", err)
		}
		add("KVM", true, err)
	}
	return findings
}

func checkProcessor() error {
	if runtime.GOARCH != "amd64" {
		return errors.New("the pinned build tools run only on amd64")
	}
	return nil
}

func checkNamespaces(ctx context.Context) error {
	if _, err := tool.Run(tool.Mmdebstrap.Command(ctx, "--unshare-helper", "true")); err != nil {
		return fmt.Errorf("%w; allow unprivileged user namespaces, and give this user a range in /etc/subuid and /etc/subgid", err)
	}
	return nil
}

func checkCache(ctx context.Context) error {
	dir, err := cache.Dir()
	if err != nil {
		return err
	}
	store, err := cache.Open(dir, progress.New(io.Discard))
	if err != nil {
		return err
	}
	defer store.Close()
	const needed = 8 << 30
	free, err := cache.FreeSpace(dir)
	if err != nil {
		return err
	}
	if free < needed {
		return fmt.Errorf("%s has %d MiB free, and a first build takes up to %d GiB; free some, or set IMGBUILD_CACHE", dir, free>>20, needed>>30)
	}
	return artifacts.CheckGo(ctx, store)
}
