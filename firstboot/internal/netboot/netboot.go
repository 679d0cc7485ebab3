// Package netboot runs in the initramfs of a machine that booted from the network or an ISO. It installs the image, or holds it in memory.
package netboot

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"syscall"

	"imgbuild/firstboot/internal/host"
	"imgbuild/firstboot/internal/layout"
	"imgbuild/firstboot/internal/steps"
	"imgbuild/internal/contract/cmdline"
	"imgbuild/internal/contract/disklayout"
	"imgbuild/internal/contract/nodeconf"
	"imgbuild/internal/contract/status"
	"imgbuild/internal/contract/verity"
)

// memoryDir outlives the initramfs, as a live root must.
const memoryDir = "/run/imgbuild/netboot"

// Outcome is how the boot goes on. With neither field set, it does so from the disk.
type Outcome struct {
	// LiveRoot is the file to run from, and Stamp what a config partition would hold.
	LiveRoot string
	Stamp    nodeconf.Embedded
	// Restart is true after an install.
	Restart bool
}

type machine struct {
	cmdline.Boot
	progress *steps.Progress
	source   source
}

// Run touches no disk until all that it will write has been verified.
func Run(ctx context.Context, progress *steps.Progress, boot cmdline.Boot) (outcome Outcome, err error) {
	m := &machine{Boot: boot, progress: progress}
	if m.source, err = m.openSource(ctx); err != nil {
		return outcome, err
	}
	defer m.source.close()
	stamp, err := m.readStamp(ctx)
	if err != nil {
		return outcome, err
	}
	if err := m.report(ctx, status.Configured, ""); err != nil {
		return outcome, err
	}
	if m.Live {
		outcome = Outcome{LiveRoot: memoryDir + "/" + disklayout.RootFile, Stamp: stamp}
		if err = m.fetchRoot(ctx); err == nil {
			err = m.report(ctx, status.RunsLive, "")
		}
	} else {
		outcome.Restart, err = m.install(ctx, stamp)
	}
	if err != nil {
		// The console has it either way, so the server is not waited for.
		_ = m.post(ctx, status.Report{Stage: status.Stopped, Detail: err.Error()})
	}
	return outcome, err
}

func (m *machine) readStamp(ctx context.Context) (stamp nodeconf.Embedded, err error) {
	if m.Source == cmdline.FromISO {
		file, err := os.Open(isoDir + "/" + disklayout.EmbeddedFile)
		if err != nil {
			return stamp, err
		}
		defer file.Close()
		return nodeconf.ReadEmbedded(file)
	}
	if m.Config == "" {
		return stamp, nil
	}
	err = m.progress.Await(ctx, "the node config", func(ctx context.Context) (err error) {
		stamp.Config, err = get(ctx, m.Config)
		return err
	})
	if err == nil && !json.Valid(stamp.Config) {
		err = errors.New("the node config is no Ignition JSON")
	}
	return stamp, err
}

// report waits for the server, which would otherwise offer this machine an install again.
func (m *machine) report(ctx context.Context, stage status.Stage, detail string) error {
	return m.progress.Await(ctx, "the server to take a report", func(ctx context.Context) error { return m.post(ctx, status.Report{Stage: stage, Detail: detail}) })
}

func (m *machine) fetchRoot(ctx context.Context) error {
	const headroom = 64 << 20
	if free := host.Memory("MemAvailable"); free < m.HashOffset+headroom {
		return fmt.Errorf("the root takes %d MiB of memory, and %d are free", (m.HashOffset+headroom)>>20, free>>20)
	}
	if err := os.MkdirAll(memoryDir, 0o700); err != nil {
		return err
	}
	if err := syscall.Mount("tmpfs", memoryDir, "tmpfs", 0, "size=100%,mode=0700"); err != nil {
		return fmt.Errorf("mount %s: %w", memoryDir, err)
	}
	return m.fetchVerified(ctx, disklayout.RootFile, func(root *os.File) bool {
		intact, _ := verity.Verify(root, m.HashOffset, m.RootHash) // one that is cut short is not
		return intact
	})
}

// fetchVerified tries again after a bad copy, in case the network did it.
func (m *machine) fetchVerified(ctx context.Context, name string, isIntact func(*os.File) bool) error {
	const attempts = 2
	for range attempts {
		file, err := os.Create(memoryDir + "/" + name)
		if err != nil {
			return err
		}
		err = m.progress.Await(ctx, name, func(ctx context.Context) error { return m.source.appendTo(ctx, file, name) })
		intact := err == nil && isIntact(file)
		if err = errors.Join(err, file.Close()); err != nil || intact {
			m.progress.Note(fmt.Sprintf("%s verified with %d MiB of memory in use", name, (host.Memory("MemTotal")-host.Memory("MemAvailable"))/layout.Mebibyte))
			return err
		}
	}
	return fmt.Errorf("%s does not match the hash on the kernel's command line: it was altered, or is of another build", name)
}
