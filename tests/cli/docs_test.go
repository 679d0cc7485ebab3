package cli

import (
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"imgbuild/internal/testkit"
	"imgbuild/tests/internal/harness"
)

func TestSpecsInTheManualAreValid(t *testing.T) {
	pages, err := filepath.Glob(harness.Checkout() + "/docs/*.md")
	require.NoError(t, err)
	var manual string
	for _, page := range pages {
		manual += testkit.Read(t, page)
	}
	shown := regexp.MustCompile("(?s)```yaml\n(version: 1\n.*?)```").FindAllStringSubmatch(manual, -1)
	require.NotEmpty(t, shown)
	for _, spec := range shown {
		harness.NewProject(t, spec[1]).Succeed(t, "validate")
	}
}
