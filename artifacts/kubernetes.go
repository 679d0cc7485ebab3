package artifacts

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"

	"imgbuild/artifacts/internal/lock"
	"imgbuild/internal/build/cache"
	"imgbuild/internal/build/fault"
	"imgbuild/internal/build/fstree"
	"imgbuild/internal/build/tool"
	"imgbuild/internal/config/catalog"
)

// pinnedProgram is one of Kubernetes' programs as a file of its own.
type pinnedProgram struct {
	name  string
	fetch func(context.Context) (cache.Blob, error)
}

func (p *Plan) pinKubernetes(ctx context.Context) error {
	if p.compilesKubernetes() {
		return nil
	}
	pin := p.pinReleasedProgram
	if p.spec.Kubernetes.Binaries != "" {
		pin = p.pinLocalProgram
	}
	for _, name := range slices.Concat(podComponents, hostComponents) {
		if err := pin(ctx, name); err != nil {
			return err
		}
	}
	return nil
}

func (p *Plan) pinReleasedProgram(ctx context.Context, name string) error {
	version := p.spec.Release.Version
	file, err := p.pinFile(ctx, catalog.KubernetesBinary(version, name), version)
	p.kubernetes = append(p.kubernetes, pinnedProgram{name, func(ctx context.Context) (cache.Blob, error) { return p.download(ctx, file) }})
	return err
}

func (p *Plan) pinLocalProgram(ctx context.Context, name string) error {
	file, err := filepath.Abs(filepath.Join(p.spec.Path(p.spec.Kubernetes.Binaries), name))
	if err != nil {
		return err
	}
	found, err := cache.HashFile(file)
	if name == "kubectl" && errors.Is(err, fs.ErrNotExist) {
		return nil // a convenience on the node, which server packages leave out
	}
	if err != nil {
		return fault.Inputf("kubernetes.binaries: %v", err)
	}
	version := p.spec.Release.Version
	_, err = p.lock.Pin("file/"+name, []string{version, found.Digest.String()}, func() (lock.Pin, error) {
		return lock.Pin{Name: name, Version: version, Hash: found.Digest.String()}, checkVersion(ctx, file, version)
	})
	p.kubernetes = append(p.kubernetes, pinnedProgram{name, func(context.Context) (cache.Blob, error) {
		return p.store.Fetch(found.Digest, func() (io.ReadCloser, error) { return os.Open(file) })
	}})
	return err
}

// checkVersion matters because the config is written for the spec's version.
func checkVersion(ctx context.Context, program, want string) error {
	if filepath.Base(program) == "kubectl" {
		return nil
	}
	said, err := tool.Run(tool.Command(ctx, program, "--version"))
	if err != nil {
		return fault.Inputf("kubernetes.binaries: %v", err)
	}
	if got := strings.TrimPrefix(strings.TrimSpace(string(said)), "Kubernetes "); got != want {
		return fault.Inputf("kubernetes.binaries: %s is %s, and kubernetes.version means %s; write the exact version", program, got, want)
	}
	return nil
}

func (p *Plan) fetchKubernetes(ctx context.Context, into *programs) error {
	// One multi-call binary under several names is stored once, with hard links.
	files := map[digest.Digest]*fstree.Node{}
	for _, pinned := range p.kubernetes {
		blob, err := pinned.fetch(ctx)
		if err != nil {
			return err
		}
		tree, dir := into.kubernetes, catalog.KubernetesBinDir
		if slices.Contains(hostComponents, pinned.name) {
			tree, dir = into.host, "/usr/bin"
		}
		if files[blob.Digest] == nil {
			files[blob.Digest] = fstree.File(0o755, fstree.Blob(blob))
		}
		tree.Put(path.Join(dir, pinned.name), files[blob.Digest])
	}
	return nil
}
