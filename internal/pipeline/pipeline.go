// Package pipeline takes a spec through artifacts and butane to images.
package pipeline

import (
	"context"
	"fmt"
	"os"
	"slices"

	"imgbuild/artifacts"
	"imgbuild/butane"
	"imgbuild/images"
	"imgbuild/internal/cache"
	"imgbuild/internal/doctor"
	"imgbuild/internal/fault"
	"imgbuild/internal/progress"
	"imgbuild/internal/spec"
	"imgbuild/internal/tool"
)

// Validate reports every mistake in a spec and its files, without the network.
func Validate(file string, log *progress.Log) (*spec.Spec, error) {
	s, problems := spec.Load(file)
	if problems != nil {
		return nil, append(problems, butane.CheckUserFiles(s)...)
	}
	for _, warning := range s.Warnings {
		log.Warnf("%s", warning)
	}
	_, err := butane.Render(s, nil)
	return s, err
}

// work is a validated spec with its lock open and its config rendered.
type work struct {
	spec    *spec.Spec
	store   *cache.Store
	session *artifacts.Session
	config  *butane.Config
}

func with(ctx context.Context, file string, mode artifacts.LockMode, log *progress.Log, needs []tool.Tool, do func(work) error) (err error) {
	var w work
	if w.spec, err = Validate(file, log); err != nil {
		return err
	}
	if err := tool.Require(needs...); err != nil {
		return err
	}
	dir, err := cache.Dir()
	if err != nil {
		return err
	}
	defer func() {
		if err != nil && fault.IsDiskFull(err) {
			err = fmt.Errorf("a disk is full; free some space, or move the output (-o), the cache %s (IMGBUILD_CACHE) or %s (TMPDIR): %w",
				dir, os.TempDir(), err)
		}
	}()
	if w.store, err = cache.Open(dir, log); err != nil {
		return err
	}
	defer w.store.Close()
	if w.session, err = artifacts.NewSession(w.spec, mode, w.store, log); err != nil {
		return err
	}
	manifest, err := w.session.NetworkManifest(ctx)
	if err != nil {
		return err
	}
	if w.config, err = butane.Render(w.spec, manifest); err != nil {
		return err
	}
	return do(w)
}

// Render returns the embedded config. It writes no lock.
func Render(ctx context.Context, file string, log *progress.Log) (config *butane.Config, err error) {
	err = with(ctx, file, artifacts.Frozen, log, nil, func(w work) error {
		config = w.config
		return nil
	})
	return config, err
}

// Lock pins every input and returns the lock's path.
func Lock(ctx context.Context, file string, update bool, log *progress.Log) (path string, err error) {
	mode := artifacts.Refresh
	if update {
		mode = artifacts.Update
	}
	err = with(ctx, file, mode, log, []tool.Tool{tool.Go, tool.AptGet}, func(w work) error {
		path = w.spec.LockFile()
		_, err := w.session.Pin(ctx, w.config.Images)
		return err
	})
	return path, err
}

// Build writes the image's formats into dir.
func Build(ctx context.Context, file, dir string, formats []images.Format, log *progress.Log) (manifest images.Manifest, err error) {
	needs := doctor.BuildTools()
	if slices.Contains(formats, images.QCOW2) {
		needs = append(needs, tool.QEMUImg)
	}
	err = with(ctx, file, artifacts.Frozen, log, needs, func(w work) error {
		plan, err := w.session.Pin(ctx, w.config.Images)
		if err != nil {
			return err
		}
		set, err := plan.Fetch(ctx)
		if err != nil {
			return err
		}
		disk, err := images.Assemble(ctx, w.store, w.spec, set, w.config)
		if err != nil {
			return err
		}
		return log.Step("write "+dir, func() error {
			manifest, err = disk.Write(ctx, dir, formats)
			return err
		})
	})
	return manifest, err
}
