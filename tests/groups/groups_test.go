// Package groups keeps `make test-long` from leaving a test out.
package groups

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"imgbuild/internal/testkit"
)

func TestEveryLongTestIsInAGroupThatRunsAndIsDocumented(t *testing.T) {
	files, err := filepath.Glob("../*/*_test.go")
	require.NoError(t, err)
	manual, plan := testkit.Read(t, "../../docs/architecture.md"), testkit.Outside(t, "make", "--dry-run", "-C", "../..", "test-long")
	found := 0
	for _, file := range files {
		source := testkit.Read(t, file)
		if !strings.HasPrefix(source, "//go:build long\n") {
			continue
		}
		for _, test := range regexp.MustCompile(`(?m)^func Test(\w+)`).FindAllStringSubmatch(source, -1) {
			group, _, isGrouped := strings.Cut(strings.ToLower(test[1]), "_")
			require.True(t, isGrouped, "Test%s is in no group: call it Test<Group>_<What>", test[1])
			require.Regexp(t, `for group in [^;]*\b`+group+`\b.* \./tests/`+filepath.Base(filepath.Dir(file)), plan)
			require.Contains(t, manual, "| `"+group+"` |")
			found++
		}
	}
	require.NotZero(t, found)
}

func TestUnknownGroupIsRefused(t *testing.T) {
	said, err := exec.CommandContext(t.Context(), testkit.Find(t, "make"), "--dry-run", "-C", "../..", "test-long", "GROUP=clouds").CombinedOutput()
	require.Error(t, err)
	require.Regexp(t, `there is no group clouds; the groups are: .*\bcloud\b`, string(said))
}
