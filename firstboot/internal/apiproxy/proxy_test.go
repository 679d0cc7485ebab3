package apiproxy

import (
	"errors"
	"net"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"imgbuild/internal/contract/nodeconf"
)

type closeWatcher struct {
	net.Conn
	closed bool
}

func (c *closeWatcher) Close() error { c.closed = true; return nil }

func TestClientsAreMovedOnlyToSomethingBetter(t *testing.T) {
	down := errors.New("down")
	for _, hasHome := range []bool{false, true} {
		first, second := &closeWatcher{}, &closeWatcher{}
		p := Proxy{Servers: []string{"a", "b"}, HasHome: hasHome, failures: map[string]int{"b": failuresToLeave}, open: map[net.Conn]string{first: "a"}}
		p.record("a", down)
		require.Equal(t, []string{"a", "b"}, p.candidates(), "one failure")
		p.record("a", down)
		require.False(t, first.closed, "none is ready")
		p.record("b", nil)
		require.True(t, first.closed)
		require.Equal(t, []string{"b", "a"}, p.candidates())

		p.open[second] = "b"
		p.record("a", nil)
		require.Equal(t, hasHome, second.closed)
	}
}

func TestOrderOfServers(t *testing.T) {
	one, two := netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2")
	both := []nodeconf.Controller{{Address: one}, {Address: two}}
	require.Equal(t, []string{"127.0.0.1:6443"}, servers(nodeconf.Membership{}))
	require.Equal(t, []string{"127.0.0.1:6443", "192.0.2.2:6443", "lb.test:443"},
		servers(nodeconf.Membership{Role: nodeconf.ControllerRole, Address: one, Controllers: both, Endpoint: "lb.test:443"}))
	require.ElementsMatch(t, []string{"192.0.2.1:6443", "192.0.2.2:6443"}, servers(nodeconf.Membership{Role: nodeconf.WorkerRole, Controllers: both, Endpoint: "192.0.2.1:6443"}))
}
