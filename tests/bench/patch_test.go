package bench

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imgbuild/images"
	"imgbuild/internal/testkit"
	"imgbuild/tests/internal/harness"
)

// BenchmarkPatchSize gives what an upgrade sends, in percent of the root and the kernel image.
func BenchmarkPatchSize(b *testing.B) {
	spec := testkit.Read(b, harness.Checkout(), "examples/quickstart/imgbuild.yaml")
	p := harness.NewProject(b, spec)
	p.Write(b, "site.bu", fmt.Sprintf(site, 1))
	p.Lock(b)
	p.Succeed(b, "build")
	for _, c := range []struct {
		name, change string
		aim          float64
	}{{"butane", "butane: [site.bu]", 1}, {"package", "os: {packages: [tree]}", 1}, {"kubernetes", "kubernetes: {version: 1.36.2}", 35}} {
		b.Run(c.name, func(b *testing.B) {
			p.Write(b, "imgbuild.yaml", spec+c.change)
			p.Succeed(b, "lock")
			p.Succeed(b, "build", "-o", "other")
			pair := []string{image, "other/quickstart.raw"}
			if c.name == "kubernetes" {
				pair[0], pair[1] = pair[1], pair[0]
			}
			for b.Loop() {
				p.Succeed(b, "patch", pair[0], pair[1], "-o", "patch", "--allow-untested")
			}
			next, err := images.Inspect(b.Context(), p.Path(pair[1]))
			require.NoError(b, err)
			slot, err := next.OpenSlot(b.Context())
			require.NoError(b, err)
			defer slot.Close()
			size, to := float64(len(p.Read(b, "patch"))), slot.Header().To
			share := 100 * size / float64(to.RootSize+to.KernelSize)
			b.ReportMetric(size/1e6, "MB")
			b.ReportMetric(share, "%")
			assert.LessOrEqual(b, share, c.aim)
		})
	}
}
