package artifacts

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"imgbuild/artifacts/internal/gobuild"
	"imgbuild/internal/catalog"
	"imgbuild/internal/fstree"
	"imgbuild/internal/node"
)

var (
	// podComponents run from the hyperkube image, and hostComponents on the node itself.
	podComponents  = []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy"}
	hostComponents = []string{"kubelet", "kubectl"}
)

// programs are the cluster's binaries, wherever they came from.
type programs struct {
	host       *fstree.Tree // at their paths on the node
	kubernetes *fstree.Tree // the hyperkube image's own layer
	// These are set only when compiled.
	etcd, coreDNS, flannel, pause *fstree.Node
}

func (p *Plan) compile(ctx context.Context, recipe gobuild.Recipe) (*fstree.Tree, error) {
	builder := gobuild.Builder{Store: p.store, GoVersion: p.goVersion, Compiler: p.toolbox(ctx, p.packages.compiler)}
	return builder.Build(ctx, recipe, p.modules[recipe.Name])
}

func (p *Plan) compileRuntime(ctx context.Context, into *programs) error {
	built, err := p.compile(ctx, gobuild.Runtime())
	if err != nil {
		return err
	}
	into.etcd, into.coreDNS = built.Get(gobuild.EtcdBinary), built.Get("coredns")
	into.flannel, into.pause = built.Get("flanneld"), built.Get("pause")
	return into.installRuntime(built, "/", built)
}

func (p *Plan) compileKubernetes(ctx context.Context, into *programs) error {
	built, err := p.compile(ctx, gobuild.Hyperkube(p.spec.Release))
	if err != nil {
		return err
	}
	link := func(tree *fstree.Tree, dir string, names []string) {
		tree.Put(path.Join(dir, "hyperkube"), built.Get("hyperkube"))
		for _, name := range names {
			tree.Put(path.Join(dir, name), fstree.Symlink("hyperkube"))
		}
	}
	link(into.kubernetes, catalog.KubernetesBinDir, slices.Concat(podComponents, hostComponents))
	link(into.host, "/usr/bin", hostComponents)
	return nil
}

func (into *programs) installRuntime(containerd *fstree.Tree, containerdDir string, cni *fstree.Tree) error {
	install := func(from *fstree.Tree, name, dir string) error {
		program := from.Stat(name)
		if !program.IsFile() {
			return fmt.Errorf("the archive has no %s; check the mirror for it", name)
		}
		into.host.Put(path.Join(dir, path.Base(name)), fstree.File(0o755, program.Content))
		return nil
	}
	var errs []error
	for _, name := range gobuild.ContainerdPrograms {
		errs = append(errs, install(containerd, path.Join(containerdDir, name), "/usr/bin"))
	}
	for _, plugin := range gobuild.CNIPlugins {
		errs = append(errs, install(cni, path.Base(plugin), node.CNIPluginDir))
	}
	return errors.Join(errs...)
}

// compileBoot returns the programs that are compiled whatever the spec's sources.
func (p *Plan) compileBoot(ctx context.Context) (ignition, agent *fstree.Node, err error) {
	built, err := p.compile(ctx, gobuild.Ignition())
	if err != nil {
		return nil, nil, err
	}
	ignition = built.Get(gobuild.IgnitionBinary)
	if built, err = p.compile(ctx, gobuild.Agent()); err != nil {
		return nil, nil, err
	}
	return ignition, built.Get(path.Base(node.Agent)), nil
}
