// Package lan is a rack's network for tests: an interface with an ordinary DHCP server, and a cable for one QEMU machine.
// It is made only inside harness.Closed, and leads nowhere.
package lan

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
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

// Cable returns QEMU's arguments for a netdev called rack. Each new QEMU takes the cable over.
func Cable(t *testing.T) []string {
	t.Helper()
	wire := openWire(t)
	dir, err := os.MkdirTemp("", "") //nolint:usetesting // a socket's path must be short
	require.NoError(t, err)
	listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", filepath.Join(dir, "cable"))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, errors.Join(listener.Close(), wire.Close(), os.RemoveAll(dir))) })
	var plugged atomic.Pointer[net.Conn]
	go func() {
		for framed := make([]byte, 4+1<<16); ; {
			size, err := wire.Read(framed[4:])
			if err != nil {
				return
			}
			if machine := plugged.Load(); machine != nil {
				binary.BigEndian.PutUint32(framed, uint32(size))
				_, _ = (*machine).Write(framed[:4+size]) // it may be switched off
			}
		}
	}()
	go func() {
		for {
			machine, err := listener.Accept()
			if err != nil {
				return
			}
			plugged.Store(&machine)
			transmit(bufio.NewReader(machine), wire)
			machine.Close()
		}
	}()
	return []string{"-netdev", "stream,id=rack,server=off,addr.type=unix,addr.path=" + listener.Addr().String()}
}

func transmit(machine io.Reader, wire io.Writer) {
	for frame := make([]byte, 1<<17); ; {
		var size uint32
		if binary.Read(machine, binary.BigEndian, &size) != nil {
			return
		}
		if _, err := io.ReadFull(machine, frame[:size]); err != nil {
			return
		}
		_, _ = wire.Write(frame[:size]) // a network may lose a frame
	}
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
