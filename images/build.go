// Package images makes a root file system, a disk from it, and that disk's formats.
package images

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sync/errgroup"

	"imgbuild/artifacts"
	"imgbuild/butane"
	"imgbuild/images/internal/containers"
	"imgbuild/images/internal/disk"
	"imgbuild/images/internal/erofs"
	"imgbuild/images/internal/initramfs"
	"imgbuild/images/internal/osroot"
	"imgbuild/internal/cache"
	"imgbuild/internal/fstree"
	"imgbuild/internal/imageref"
	"imgbuild/internal/node"
	"imgbuild/internal/secretscan"
	"imgbuild/internal/spec"
	"imgbuild/internal/verity"
)

var kernelArguments = []string{
	"console=tty0", "console=ttyS0,115200", "quiet", "systemd.show_status=error",
	// The agent reports through the kernel's log, which is otherwise rate-limited.
	"printk.devkmsg=on",
	"panic=30",
	// What EBS asks for. udev gives other NVMe disks their usual limit back.
	"nvme_core.io_timeout=4294967295",
}

// Disk is a finished image that has not been written out yet.
type Disk struct {
	Manifest Manifest
	contents disk.Contents
	boot     bootParts
	// These are for the formats that start without a disk.
	target      node.Target
	bootLoaders func(context.Context) (artifacts.BootLoaders, error)
}

// Assemble puts the inputs and the config together.
func Assemble(ctx context.Context, store *cache.Store, s *spec.Spec, set *artifacts.Set, config *butane.Config) (*Disk, error) {
	root, err := osroot.Assemble(set)
	if err != nil {
		return nil, err
	}
	if err := config.CheckAgainst(root); err != nil {
		return nil, err
	}
	early, err := initramfs.Assemble(root, set)
	if err != nil {
		return nil, err
	}
	var rootFS, earlyArchive cache.Blob
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		rootFS, err = buildRoot(groupCtx, store, s, set, root)
		return err
	})
	group.Go(func() (err error) {
		earlyArchive, err = packInitramfs(groupCtx, store, early)
		return err
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}

	d := &Disk{Manifest: describe(s, set, config.Ignition), contents: disk.Contents{RootFile: rootFS.Path}, target: s.Netboot.Target(), bootLoaders: set.BootLoaders}
	if d.contents.HashTree, d.Manifest.RootHash, err = hashRoot(rootFS); err != nil {
		return nil, err
	}
	arguments := slices.Concat(kernelArguments, s.OS.KernelArguments)
	id := digest.FromString(fmt.Sprint(d.Manifest.RootHash, earlyArchive.Digest, d.Manifest.Config, arguments)).Encoded()[:32]
	d.Manifest.ID, d.contents.ID = id, id
	boot := node.Boot{ImageID: id, RootUUID: disk.RootUUID(id), RootHash: d.Manifest.RootHash, HashOffset: rootFS.Size}
	if d.boot, err = gatherBootParts(set, earlyArchive, config.Ignition, slices.Concat(boot.Arguments(), arguments)); err != nil {
		return nil, err
	}
	if d.contents.KernelImage, err = d.boot.kernelImage(strings.Join(d.boot.arguments, " ")); err != nil {
		return nil, err
	}
	d.contents.Manifest, err = json.Marshal(d.Manifest)
	return d, err
}

func buildRoot(ctx context.Context, store *cache.Store, s *spec.Spec, set *artifacts.Set, root *fstree.Tree) (cache.Blob, error) {
	secrets, err := secretscan.Tree(ctx, store, root.Fingerprint(), func() (*fstree.Tree, error) { return root, nil })
	if err = cmp.Or(err, secretscan.Refuse(s, imageref.Ref{}, secrets).Err()); err != nil {
		return cache.Blob{}, err
	}
	baked, err := containers.Bake(ctx, store, s, set.Tools, set.Images)
	if err != nil {
		return cache.Blob{}, err
	}
	root.Merge(baked)
	return store.Derive(ctx, cache.Step{
		Title:  "compress the root",
		Inputs: append([]string{"root", root.Fingerprint(), set.Tools.ID}, erofs.Root()...),
		Make:   func(out string) error { return erofs.Write(ctx, set.Tools, root, erofs.Root(), out) },
	})
}

func packInitramfs(ctx context.Context, store *cache.Store, tree *fstree.Tree) (cache.Blob, error) {
	return store.Derive(ctx, cache.Step{
		Title:  "pack the initramfs",
		Inputs: []string{"initramfs", tree.Fingerprint()},
		Make: func(out string) error {
			file, err := os.Create(out)
			if err != nil {
				return err
			}
			return errors.Join(initramfs.Compress(tree, file), file.Close())
		},
	})
}

func hashRoot(root cache.Blob) (tree []byte, rootHash string, err error) {
	file, err := os.Open(root.Path)
	if err != nil {
		return nil, "", err
	}
	defer file.Close()
	return verity.Tree(file, root.Size)
}
