package harness

import (
	"bufio"
	"context"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// Server is `imgbuild serve`, running.
type Server struct {
	*exec.Cmd
	// URL is that of its HTTP part.
	URL string
	// Stop wants a clean exit on Ctrl-C. The test's end calls it too.
	Stop func()
}

// Serve returns once the server listens.
func (p Project) Serve(tb testing.TB, args ...string) Server {
	tb.Helper()
	// Not ended by the test's context, so that Stop sees how it exits.
	s := Server{Cmd: exec.CommandContext(context.WithoutCancel(tb.Context()), Binary, append([]string{"serve"}, args...)...)}
	s.Dir, s.Stdout = p.Dir, tb.Output()
	stderr, err := s.StderrPipe()
	require.NoError(tb, err)
	require.NoError(tb, s.Start())
	said, drained := bufio.NewReader(io.TeeReader(stderr, tb.Output())), make(chan struct{})
	for s.URL == "" {
		line, err := said.ReadString('\n')
		require.NoError(tb, err)
		if script, is := strings.CutPrefix(line, "serving "); is {
			s.URL = strings.TrimSuffix(script, "/boot.ipxe\n")
		}
	}
	go func() {
		defer close(drained)
		_, _ = io.Copy(io.Discard, said) // until it exits
	}()
	s.Stop = sync.OnceFunc(func() {
		require.NoError(tb, s.Process.Signal(os.Interrupt))
		<-drained
		require.NoError(tb, s.Wait())
	})
	tb.Cleanup(s.Stop)
	return s
}
