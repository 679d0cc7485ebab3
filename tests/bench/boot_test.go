package bench

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/klauspost/compress/gzip"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"imgbuild/artifacts"
	"imgbuild/butane/nodeconfig"
	"imgbuild/images"
	"imgbuild/internal/app/vm"
	"imgbuild/internal/build/fstree"
	"imgbuild/internal/contract/kube"
	"imgbuild/internal/contract/status"
	"imgbuild/internal/testkit"
)

// bootUntil records the seconds from power-on to the end of a step, and for a ready node its control plane's restarts.
func bootUntil(b *testing.B, figures testkit.Figures, name, file string, options vm.Options, step status.Step) {
	b.Helper()
	ctx, cancel := context.WithTimeout(b.Context(), 30*time.Minute)
	defer cancel()
	inspected, err := images.Inspect(ctx, file)
	require.NoError(b, err)
	options.CPUs, options.MemoryMiB, options.Console = 2, 4096, io.Discard
	machine, err := vm.New(ctx, inspected, options, testkit.Quiet())
	require.NoError(b, err)
	defer machine.Close()
	boot, err := machine.PowerOn(ctx)
	require.NoError(b, err)
	defer boot.CutPower()
	done, err := boot.Await(ctx, step, status.Done)
	require.NoError(b, err)
	figures.Add("s-"+name, done.At.Seconds())
	if step != status.StepReady {
		return
	}
	registered, err := boot.Await(ctx, status.StepImages, status.Done)
	require.NoError(b, err)
	figures.Add("s-"+name+"-to-images", registered.At.Seconds())
	kubeconfig, err := boot.Kubeconfig(ctx)
	require.NoError(b, err)
	client, err := kube.Connect(kubeconfig)
	require.NoError(b, err)
	pods, err := kube.Get[corev1.PodList](ctx, client, "/api/v1/namespaces/kube-system/pods")
	require.NoError(b, err)
	restarts := int32(0)
	for _, pod := range pods.Items {
		for _, container := range pod.Status.ContainerStatuses {
			restarts += container.RestartCount
		}
	}
	figures.Add("restarts-"+name, float64(restarts))
}

func BenchmarkBootWithMoreBaked(b *testing.B) {
	p, figures := newProject(b), testkit.Figures{}
	p.Succeed(b, "build", "-o", "plain")
	p.bake(b, noise(10)...)
	p.Succeed(b, "lock")
	p.Succeed(b, "build")
	p.shell(b, "sync")
	for b.Loop() {
		bootUntil(b, figures, "plain", p.Path("plain/quickstart.raw"), vm.Options{}, status.StepImages)
		bootUntil(b, figures, "2GB-more", p.Path(image), vm.Options{}, status.StepImages)
	}
	figures.Report(b)
}

// importing makes a node unpack its images from a gzipped tar on its second disk, onto overlayfs.
var importing = map[string]string{
	"/etc/containerd/conf.d/overlay.toml": "version = 3\n[plugins.\"io.containerd.cri.v1.images\"]\nsnapshotter = \"overlayfs\"\n",
	"/etc/systemd/system/imgbuild-prepare.service.d/import.conf": "[Service]\nExecStart=\n" +
		"ExecStart=sh -c 'zcat /dev/disk/by-id/virtio-data0 | ctr --namespace=k8s.io images import --local --snapshotter=overlayfs -'\n" +
		"ExecStart=sh -c 'echo \"<2>imgbuild: images: done\" >/dev/kmsg'\nExecStart=/usr/bin/imgbuild-node prepare\n",
}

func writeTarball(b *testing.B, file string, baked []artifacts.Image) {
	b.Helper()
	tree, index := fstree.New(), v1.IndexManifest{SchemaVersion: 2}
	for _, image := range baked {
		blobs := image.Metadata
		for _, layer := range image.Layers {
			blobs = append(blobs, layer.Blob)
		}
		for _, blob := range blobs {
			tree.Put(path.Join("blobs/sha256", blob.Digest.Encoded()), fstree.File(0o644, fstree.Blob(blob)))
		}
		image.Root.Annotations = map[string]string{"io.containerd.image.name": image.Ref.String()}
		index.Manifests = append(index.Manifests, image.Root)
	}
	listing, err := json.Marshal(index)
	require.NoError(b, err)
	tree.Put("index.json", fstree.Text(string(listing)))
	tree.Put("oci-layout", fstree.Text(`{"imageLayoutVersion":"1.0.0"}`))
	out, err := os.Create(file)
	require.NoError(b, err)
	packer := gzip.NewWriter(out)
	require.NoError(b, errors.Join(tree.WriteTar(packer), packer.Close()))
	size, err := out.Seek(0, io.SeekCurrent)
	require.NoError(b, errors.Join(err, out.Truncate((size>>20+1)<<20), out.Close()))
}

func BenchmarkBootAgainstATarball(b *testing.B) {
	p, figures, config := newProject(b), testkit.Figures{}, nodeconfig.New()
	p.Succeed(b, "build")
	p.withSet(b, func(_ context.Context, set *artifacts.Set) { writeTarball(b, p.Path("images.tar.gz"), set.Images) })
	for file, text := range importing {
		config.AddFile(file, 0o644, []byte(text))
	}
	nodeConfig, err := config.JSON()
	require.NoError(b, err)
	for b.Loop() {
		bootUntil(b, figures, "baked", p.Path(image), vm.Options{}, status.StepReady)
		bootUntil(b, figures, "tarball", p.Path(image), vm.Options{NodeConfig: nodeConfig, Disks: []string{p.Path("images.tar.gz")}}, status.StepReady)
	}
	figures.Report(b)
}
