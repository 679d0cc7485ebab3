package testkit

import (
	"net"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"imgbuild/internal/build/tool"
)

// Emulator runs a server on loopback until the test ends. Its arguments end with the flag for its port.
func Emulator(t *testing.T, program string, args ...string) (url string) {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	address := listener.Addr().(*net.TCPAddr)
	require.NoError(t, listener.Close())
	cmd := tool.Command(t.Context(), Find(t, program), append(args, strconv.Itoa(address.Port))...)
	cmd.Dir, cmd.Cancel = t.TempDir(), func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // it was killed
	require.Eventually(t, func() bool {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", address.String())
		return err == nil && conn.Close() == nil
	}, 5*time.Minute, 100*time.Millisecond, "%s did not start", program)
	return "http://" + address.String()
}
