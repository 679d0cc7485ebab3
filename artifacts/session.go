// Package artifacts pins, fetches and compiles what goes into an image.
package artifacts

import (
	"context"
	"fmt"
	"os"
	"path"
	"slices"

	"github.com/opencontainers/go-digest"

	"imgbuild/artifacts/internal/debian"
	"imgbuild/artifacts/internal/download"
	"imgbuild/artifacts/internal/lock"
	"imgbuild/internal/build/cache"
	"imgbuild/internal/build/progress"
	"imgbuild/internal/config/catalog"
	"imgbuild/internal/config/spec"
)

// LockMode says what a session may change in the lock.
type LockMode = lock.Mode

// The lock modes.
const (
	Frozen  = lock.Frozen
	Refresh = lock.Refresh
	Update  = lock.Update
)

// Session works on one spec and its lock.
type Session struct {
	spec      *spec.Spec
	store     *cache.Store
	log       *progress.Log
	lock      *lock.File
	debian    *debian.Archive
	downloads download.Client
}

// NewSession reads the spec's lock, if it has one.
func NewSession(s *spec.Spec, mode LockMode, store *cache.Store, log *progress.Log) (*Session, error) {
	locked, err := lock.Open(s.LockFile(), mode)
	if err != nil {
		return nil, err
	}
	// Released locks have an older Ignition, and neither the runtime's packages nor firmware.
	locked.ExcuseOwn("go/ignition")
	locked.ExcuseOwn("debian/runtime")
	locked.ExcuseOwn("debian/firmware")
	return &Session{
		spec: s, store: store, log: log, lock: locked,
		debian: &debian.Archive{
			Mirrors: debian.Mirrors{Main: s.OS.Mirror, Security: s.OS.SecurityMirror}, Store: store, Log: log,
			WithFirmware: s.IsForMetal() || slices.ContainsFunc(s.OS.Packages, debian.IsFirmware),
		},
		downloads: download.Client{Mirrors: s.Mirrors, SpecFile: s.File, Store: store},
	}, nil
}

// pinnedFile is a download that has not been fetched yet.
type pinnedFile struct {
	url    string
	digest digest.Digest
}

func (s *Session) pinFile(ctx context.Context, file catalog.Download, version string) (pinnedFile, error) {
	name := path.Base(file.URL)
	pin, err := s.lock.Pin("file/"+name, []string{version}, func() (lock.Pin, error) {
		resolved, err := s.downloads.Resolve(ctx, file)
		return lock.Pin{Name: name, Version: version, Hash: resolved.String()}, err
	})
	return pinnedFile{file.URL, digest.Digest(pin.Hash)}, err
}

// NetworkManifest returns upstream's manifest for the network addon, or nil if none is needed.
func (s *Session) NetworkManifest(ctx context.Context) ([]byte, error) {
	if !s.spec.Network.Provider.UsesCalico() || s.spec.Network.Manifest != "" {
		return nil, nil
	}
	version := s.spec.Calico.Version
	file, err := s.pinFile(ctx, catalog.CalicoManifest(version, s.spec.Network.ManifestName()), version)
	if err != nil {
		return nil, fmt.Errorf("pin Calico's manifest: %w", err)
	}
	blob, err := s.downloads.Fetch(ctx, file.url, file.digest)
	if err != nil {
		return nil, withHashRemedy(err)
	}
	return os.ReadFile(blob.Path)
}
