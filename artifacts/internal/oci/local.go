package oci

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/opencontainers/go-digest"

	"imgbuild/internal/build/fault"
	"imgbuild/internal/build/imageref"
)

// The annotations that name an image in an OCI layout.
const (
	nameAnnotation = "io.containerd.image.name"
	refAnnotation  = "org.opencontainers.image.ref.name"
)

// Local reads ref from an OCI layout or a `docker save` file. With anyName, a source that holds a single image is
// accepted whatever it calls that image.
func Local(path string, ref imageref.Ref, anyName bool) (Source, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if info.IsDir() {
		return ociLayout{layout.Path(path), ref, anyName}, nil
	}
	return dockerArchive{sync.OnceValues(func() (v1.Image, error) { return openDockerArchive(path, ref, anyName) })}, nil
}

func sameName(written string, ref imageref.Ref) bool {
	other, err := imageref.Parse(written)
	return err == nil && other.Repository == ref.Repository && other.Tag == ref.Tag
}

func errNotInSource(path string, available []string) error {
	return fault.Inputf("not in %s, which holds: %s", path, strings.Join(available, ", "))
}

type ociLayout struct {
	path    layout.Path
	ref     imageref.Ref
	anyName bool
}

func (l ociLayout) Resolve(context.Context) (digest.Digest, error) {
	index, err := l.path.ImageIndex()
	if err != nil {
		return "", fault.Inputf("%s is no OCI layout: %v", l.path, err)
	}
	listed, err := index.IndexManifest()
	if err != nil {
		return "", fault.Inputf("%s is no OCI layout: %v", l.path, err)
	}
	if l.ref.Digest != "" {
		return l.ref.Digest, nil
	}
	var available []string
	for _, entry := range listed.Manifests {
		full, short := entry.Annotations[nameAnnotation], entry.Annotations[refAnnotation]
		named := sameName(full, l.ref) || sameName(short, l.ref)
		if named || l.anyName && (len(listed.Manifests) == 1 || full == "" && short == l.ref.Tag) {
			return toDigest(entry.Digest), nil
		}
		available = append(available, cmp.Or(full, short, entry.Digest.String()))
	}
	return "", errNotInSource(string(l.path), available)
}

func (l ociLayout) Manifest(ctx context.Context, d digest.Digest) (io.ReadCloser, error) {
	return l.Blob(ctx, d)
}

func (l ociLayout) Blob(_ context.Context, d digest.Digest) (io.ReadCloser, error) {
	hash, err := v1.NewHash(d.String())
	if err != nil {
		return nil, err
	}
	return l.path.Blob(hash)
}

type dockerArchive struct{ image func() (v1.Image, error) }

func openDockerArchive(path string, ref imageref.Ref, anyName bool) (v1.Image, error) {
	open := func() (io.ReadCloser, error) { return os.Open(path) }
	entries, err := tarball.LoadManifest(open)
	if err != nil {
		return nil, fault.Inputf("%s is no uncompressed `docker save` file: %v", path, err)
	}
	if anyName && len(entries) == 1 {
		return tarball.Image(open, nil)
	}
	var available []string
	for _, entry := range entries {
		for _, written := range entry.RepoTags {
			if tag, err := name.NewTag(written); err == nil && sameName(written, ref) {
				return tarball.Image(open, &tag)
			}
			available = append(available, written)
		}
	}
	return nil, errNotInSource(path, available)
}

func (a dockerArchive) Resolve(context.Context) (digest.Digest, error) {
	image, err := a.image()
	if err != nil {
		return "", err
	}
	hash, err := image.Digest()
	return toDigest(hash), err
}

func (a dockerArchive) Manifest(context.Context, digest.Digest) (io.ReadCloser, error) {
	image, err := a.image()
	if err != nil {
		return nil, err
	}
	raw, err := image.RawManifest()
	return io.NopCloser(bytes.NewReader(raw)), err
}

func (a dockerArchive) Blob(_ context.Context, d digest.Digest) (io.ReadCloser, error) {
	image, err := a.image()
	if err != nil {
		return nil, err
	}
	if config, err := image.RawConfigFile(); err == nil && digest.FromBytes(config) == d {
		return io.NopCloser(bytes.NewReader(config)), nil
	}
	layer, err := image.LayerByDigest(v1.Hash{Algorithm: d.Algorithm().String(), Hex: d.Encoded()})
	if err != nil {
		return nil, fmt.Errorf("read the archive: %w", err)
	}
	return layer.Compressed()
}
