package cli

import (
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"imgbuild/internal/testkit"
	"imgbuild/tests/internal/harness"
)

func TestSpecsInTheManualAreValid(t *testing.T) {
	shown := regexp.MustCompile("(?s)```yaml\n(version: 1\n.*?)```").FindAllStringSubmatch(testkit.Read(t, harness.Checkout(), "docs/spec.md"), -1)
	require.NotEmpty(t, shown)
	for _, spec := range shown {
		harness.NewProject(t, spec[1]).Succeed(t, "validate")
	}
}
