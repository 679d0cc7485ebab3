package cli

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"imgbuild/internal/testkit"
	"imgbuild/tests/internal/harness"
)

func TestSpecsInTheManualAreValid(t *testing.T) {
	pages, err := filepath.Glob(harness.Checkout() + "/docs/*.md")
	require.NoError(t, err)
	manual := testkit.Read(t, harness.Checkout(), "README.md")
	for _, page := range pages {
		manual += testkit.Read(t, page)
	}
	shown := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(manual, -1)
	require.NotEmpty(t, shown)
	for _, block := range shown {
		p := harness.NewProject(t, block[1])
		if strings.HasPrefix(block[1], "variant:") {
			p.Write(t, "imgbuild.yaml", testkit.SpecHead+"butane: [shown.bu]")
			p.Write(t, "shown.bu", block[1])
		}
		if strings.Contains(block[1], "\nmanifests:") {
			require.Regexp(t, `^(.*manifests: stat .*: no such file.*\n)+$`, p.Fail(t, 2, "validate"), "only the reader's own files may be missing")
			continue
		}
		p.Succeed(t, "validate")
	}
}
