// Package cli tests whole builds. It compiles no Kubernetes and boots nothing.
package cli

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"testing"

	"github.com/stretchr/testify/require"

	"imgbuild/internal/testkit"
	"imgbuild/tests/internal/harness"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

// makers serves small stand-ins at the paths where the makers publish. They are never booted.
type makers struct {
	dir      string
	files    *httptest.Server
	registry *testkit.Registry
}

const kubeletPath = "k8s/release/v1.36.3/bin/linux/amd64/kubelet"

var releasedImages = []string{
	"gcr.io/etcd-development/etcd:v3.7.4", "docker.io/coredns/coredns:1.15.0", "registry.k8s.io/pause:3.10.2", "ghcr.io/flannel-io/flannel:v0.28.11",
	"quay.io/calico/cni:v3.32.1", "quay.io/calico/node:v3.32.1", "quay.io/calico/kube-controllers:v3.32.1",
}

func newMakers(t *testing.T) *makers {
	t.Helper()
	m := &makers{dir: t.TempDir(), registry: testkit.NewRegistry(t)}
	m.files = httptest.NewServer(http.FileServer(http.Dir(m.dir)))
	t.Cleanup(m.files.Close)
	for _, name := range []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy", "kubelet", "kubectl"} {
		file := path.Join(path.Dir(kubeletPath), name)
		testkit.Write(t, m.dir, file, "stand-in for "+name)
		testkit.Write(t, m.dir, file+".sha256", fmt.Sprintf("%x", sha256.Sum256([]byte("stand-in for "+name))))
	}
	m.publishArchive(t, "github/containerd/containerd/releases/download/v2.4.2/containerd-static-2.4.2-linux-amd64.tar.gz", ".sha256sum",
		"bin/containerd", "bin/containerd-shim-runc-v2", "bin/containerd-stress", "bin/ctr")
	m.publishArchive(t, "github/containernetworking/plugins/releases/download/v1.10.0/cni-plugins-linux-amd64-v1.10.0.tgz", ".sha256",
		"./bandwidth", "./bridge", "./dhcp", "./host-local", "./loopback", "./portmap", "./tuning", "./LICENSE")
	for _, image := range releasedImages {
		m.registry.Push(t, image, testkit.Index(t, image, "arm64", "amd64"))
	}
	return m
}

func (m *makers) publishArchive(t *testing.T, file, checksumSuffix string, names ...string) {
	t.Helper()
	var entries []testkit.Entry
	for _, name := range names {
		entries = append(entries, testkit.File(name, "stand-in for "+path.Base(name)))
	}
	var packed bytes.Buffer
	compressor := gzip.NewWriter(&packed)
	_, err := compressor.Write(testkit.Tar(t, entries...))
	require.NoError(t, err)
	require.NoError(t, compressor.Close())
	testkit.Write(t, m.dir, file, packed.String())
	testkit.Write(t, m.dir, file+checksumSuffix, fmt.Sprintf("%x  %s\n", sha256.Sum256(packed.Bytes()), path.Base(file)))
}

// mirrors is the end of a spec that sends every request to loopback. More entries may follow it.
func (m *makers) mirrors() string {
	text := fmt.Sprintf("mirrors:\n  - {from: 'https://dl.k8s.io', to: '%s/k8s'}\n  - {from: 'https://github.com', to: '%[1]s/github'}\n", m.files.URL)
	for _, host := range []string{"gcr.io", "docker.io", "registry.k8s.io", "ghcr.io", "quay.io"} {
		text += fmt.Sprintf("  - {from: %s, to: '%s/%[1]s'}\n", host, m.registry.URL)
	}
	return text
}

const flannelSpec = testkit.SpecHead + "network: {provider: flannel}\n"
