package conformance

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"imgbuild/internal/testkit"
)

// Outcome is how a test ended.
type Outcome string

// The outcomes.
const (
	Passed Outcome = "passed"
	Failed Outcome = "failed"
	NotRun Outcome = "not run"
)

// Result has a Reason unless the test passed.
type Result struct {
	Outcome Outcome
	Reason  string
}

// Results are by the test's name. In a file each is a line of outcome, name and reason, with tabs between.
type Results map[string]Result

// Named lists the tests with an outcome.
func (r Results) Named(outcome Outcome) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(r)), func(name string) bool { return r[name].Outcome != outcome })
}

// Resume takes over what a file, if there is one, says of the same tests.
func (r Results) Resume(t *testing.T, file string) {
	t.Helper()
	data, err := os.ReadFile(file)
	require.True(t, err == nil || errors.Is(err, fs.ErrNotExist), err)
	for line := range strings.Lines(string(data)) {
		fields := append(strings.Split(strings.TrimRight(line, "\r\n"), "\t"), "", "")
		if _, known := r[fields[1]]; known {
			r[fields[1]] = Result{Outcome(fields[0]), fields[2]}
		}
	}
}

// Save writes the file.
func (r Results) Save(t *testing.T, file string) {
	t.Helper()
	var text strings.Builder
	for _, outcome := range []Outcome{Failed, NotRun, Passed} {
		for _, name := range r.Named(outcome) {
			fmt.Fprintln(&text, strings.TrimSpace(string(outcome)+"\t"+name+"\t"+r[name].Reason))
		}
	}
	testkit.Write(t, file, "", text.String())
}
