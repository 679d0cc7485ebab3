// Package lan is a rack's network for tests: an interface with an ordinary DHCP server, and a switch for QEMU machines.
// It is made only inside harness.Closed, and leads nowhere.
package lan

import (
	"errors"
	"net"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"imgbuild/internal/testkit"
	"imgbuild/tests/internal/harness"
)

// The host's side, and the other end of its cable.
const (
	Interface = "rack"
	Address   = "192.0.2.1"
	FarEnd    = "cable"
)

// Create makes the interface.
func Create(t *testing.T) {
	t.Helper()
	harness.IP(t, "link add "+Interface+" type veth peer "+FarEnd, "address add "+Address+"/24 dev "+Interface, "link set "+Interface+" up", "link set "+FarEnd+" up")
	// Or frames would reach the far end uncut and without their checksums.
	testkit.Outside(t, "ethtool", "--offload", Interface, "tx", "off", "tso", "off", "gso", "off")
}

// StartDHCP runs dnsmasq, which knows nothing of booting unless its arguments tell it.
func StartDHCP(t *testing.T, arguments ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), testkit.Find(t, "dnsmasq"), "--no-daemon", "--conf-file=/dev/null", "--port=0", "--no-ping", "--no-resolv",
		"--bind-interfaces", "--interface="+Interface, "--dhcp-range=192.0.2.100,192.0.2.200", "--dhcp-option=option:router", "--leasefile-ro")
	cmd.Args = append(cmd.Args, arguments...)
	cmd.Stderr = t.Output()
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // it is killed when the test ends
}

func openWire(t *testing.T) *os.File {
	t.Helper()
	const everyProtocol = unix.ETH_P_ALL << 8 // in network order
	far, err := net.InterfaceByName(FarEnd)
	require.NoError(t, err)
	socket, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	require.NoError(t, errors.Join(
		unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_RCVBUF, 16<<20), unix.SetsockoptInt(socket, unix.SOL_PACKET, unix.PACKET_IGNORE_OUTGOING, 1),
		unix.Bind(socket, &unix.SockaddrLinklayer{Protocol: everyProtocol, Ifindex: far.Index})))
	return os.NewFile(uintptr(socket), FarEnd)
}
