package harness

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var highWaterMark = regexp.MustCompile(`VmHWM:\s+(\d+) kB`)

// PeakMemory is the most that a running process has held, in bytes, or 0 once it has ended.
// The kernel's figure at its exit would count its children, and its parent up to the exec.
func PeakMemory(pid int) int64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	match := highWaterMark.FindSubmatch(status)
	if match == nil {
		return 0
	}
	kibibytes, _ := strconv.ParseInt(string(match[1]), 10, 64) // it is digits
	return kibibytes << 10
}

// RunMeasured wants success, and returns what the command said and its PeakMemory.
func RunMeasured(tb testing.TB, cmd *exec.Cmd) (string, int64) {
	tb.Helper()
	var said strings.Builder
	cmd.Stdout, cmd.Stderr = &said, &said
	require.NoError(tb, cmd.Start())
	ended := make(chan error)
	go func() { ended <- cmd.Wait() }()
	for peak := int64(0); ; peak = max(peak, PeakMemory(cmd.Process.Pid)) {
		select {
		case err := <-ended:
			require.NoError(tb, err, said.String())
			require.Positive(tb, peak)
			return said.String(), peak
		case <-time.After(10 * time.Millisecond):
		}
	}
}
