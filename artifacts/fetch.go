package artifacts

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"imgbuild/internal/cache"
	"imgbuild/internal/fault"
	"imgbuild/internal/fstree"
	"imgbuild/internal/spec"
	"imgbuild/internal/toolbox"
)

// Set is everything that an image is made of.
type Set struct {
	// Base is Debian as installed.
	Base   *fstree.Tree
	Kernel Kernel
	// Programs holds the cluster's binaries at their paths on the node.
	Programs        *fstree.Tree
	Ignition, Agent *fstree.Node
	Images          []Image
	Tools           *toolbox.Box
	// BootLoaders fetches them, since few builds need them.
	BootLoaders func(context.Context) (BootLoaders, error)

	Components, Packages []Component
}

// Fetch downloads, verifies and compiles whatever the cache lacks.
func (p *Plan) Fetch(ctx context.Context) (*Set, error) {
	set := &Set{Tools: p.toolbox(ctx, p.packages.tools), Components: p.components(), Packages: p.installedPackages(), BootLoaders: p.bootLoaders}
	cluster := programs{host: fstree.New(), kubernetes: fstree.New()}

	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		if set.Base, err = p.baseOS(groupCtx); err == nil {
			set.Kernel, err = p.kernel(groupCtx, set.Tools)
		}
		return err
	})
	group.Go(func() (err error) {
		set.Images, err = p.pullImages(groupCtx)
		return err
	})
	// One compile at a time: each uses every core.
	group.Go(func() (err error) {
		if err = p.clusterPrograms(groupCtx, &cluster); err == nil {
			set.Ignition, set.Agent, err = p.compileBoot(groupCtx)
		}
		return err
	})
	if err := group.Wait(); err != nil {
		return nil, withHashRemedy(err)
	}

	assembled, err := p.assembleImages(ctx, set.Base, cluster)
	if err != nil {
		return nil, err
	}
	set.Programs, set.Images = cluster.host, append(set.Images, assembled...)
	slices.SortFunc(set.Images, func(a, b Image) int { return strings.Compare(a.Ref.String(), b.Ref.String()) })
	for _, ref := range p.needed {
		if !slices.ContainsFunc(set.Images, func(image Image) bool { return image.Ref == ref }) {
			return nil, fault.Inputf("the config names the image %s, which this spec does not make", ref)
		}
	}
	return set, nil
}

func (p *Plan) clusterPrograms(ctx context.Context, into *programs) error {
	runtime, kubernetes := p.downloadRuntime, p.fetchKubernetes
	if p.spec.Sources == spec.Build {
		runtime = p.compileRuntime
	}
	if p.compilesKubernetes() {
		kubernetes = p.compileKubernetes
	}
	if err := kubernetes(ctx, into); err != nil {
		return err
	}
	return runtime(ctx, into)
}

func withHashRemedy(err error) error {
	if _, is := errors.AsType[*cache.MismatchError](err); is {
		return fmt.Errorf("%w; check the source or its mirror, and if the change is expected run `imgbuild lock --update`", err)
	}
	return err
}
