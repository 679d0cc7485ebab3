package lan

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// Switch joins machines to each other and to the host's interface. It learns addresses, and passes VLAN tags through.
type Switch struct {
	mu sync.Mutex
	// ports are all that are plugged in, and learnt has them by the addresses that they have sent from.
	ports  map[*port]bool
	learnt map[[6]byte]*port
}

type port struct{ queue chan []byte }

// NewSwitch runs until the test ends.
func NewSwitch(t *testing.T) *Switch {
	t.Helper()
	s, wire := &Switch{ports: map[*port]bool{}, learnt: map[[6]byte]*port{}}, openWire(t)
	t.Cleanup(func() { require.NoError(t, wire.Close()) })
	buffer := make([]byte, 1<<16)
	go s.serve(func() ([]byte, error) {
		size, err := wire.Read(buffer)
		return append([]byte(nil), buffer[:size]...), err
	}, func(frame []byte) { _, _ = wire.Write(frame) }) // a network may lose a frame
	return s
}

// Cable returns QEMU's arguments for a netdev with that id.
func (s *Switch) Cable(t *testing.T, id string) []string {
	t.Helper()
	dir, err := os.MkdirTemp("", "") //nolint:usetesting // a socket's path must be short
	require.NoError(t, err)
	listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", filepath.Join(dir, "cable"))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, errors.Join(listener.Close(), os.RemoveAll(dir))) })
	go func() {
		for {
			machine, err := listener.Accept()
			if err != nil {
				return
			}
			from := bufio.NewReader(machine)
			s.serve(func() ([]byte, error) { return readFrame(from) }, func(frame []byte) {
				_, _ = machine.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...)) // it may be switched off
			})
			machine.Close()
		}
	}()
	return []string{"-netdev", "stream,id=" + id + ",server=off,addr.type=unix,addr.path=" + listener.Addr().String()}
}

// readFrame reads QEMU's framing: a length, and then the frame.
func readFrame(machine io.Reader) ([]byte, error) {
	var size uint32
	if err := binary.Read(machine, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	frame := make([]byte, size)
	_, err := io.ReadFull(machine, frame)
	return frame, err
}

// serve keeps a port plugged in until receive fails.
func (s *Switch) serve(receive func() ([]byte, error), send func([]byte)) {
	const queuedFrames, headerSize = 16384, 14
	own := &port{make(chan []byte, queuedFrames)}
	s.mu.Lock()
	s.ports[own] = true
	s.mu.Unlock()
	go func() {
		for frame := range own.queue {
			send(frame)
		}
	}()
	for frame, err := receive(); err == nil; frame, err = receive() {
		if len(frame) >= headerSize {
			s.forward(frame, own)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.ports, own)
	close(own.queue)
}

func (s *Switch) forward(frame []byte, from *port) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.learnt[[6]byte(frame[6:])] = from
	known := s.learnt[[6]byte(frame)]
	for to := range s.ports {
		if to == from || s.ports[known] && to != known {
			continue
		}
		select {
		case to.queue <- frame:
		default: // a full queue drops
		}
	}
}
