package netboot

import (
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestStalledClientIsDropped(t *testing.T) {
	for name, request := range map[string]string{
		"it sends nothing":             "",
		"it reads no download":         "GET / HTTP/1.1\r\nHost: boot\r\n\r\n",
		"it stops halfway in a report": "POST / HTTP/1.1\r\nHost: boot\r\nContent-Length: 100\r\n\r\n{",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := newHTTPServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				_, err := io.ReadAll(r.Body)
				for block := make([]byte, 1<<20); err == nil; {
					_, err = w.Write(block)
				}
			}), time.Second)
			defer server.Close()
			var dropped atomic.Bool
			configure := server.ConnState
			server.ConnState = func(conn net.Conn, state http.ConnState) {
				configure(conn, state)
				dropped.Store(state == http.StateClosed)
			}
			listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
			require.NoError(t, err)
			go server.Serve(listener) //nolint:errcheck // it ends when the server is closed
			client, err := new(net.Dialer).DialContext(t.Context(), "tcp", listener.Addr().String())
			require.NoError(t, err)
			defer client.Close()
			_, err = io.WriteString(client, request)
			require.NoError(t, err)
			require.Eventually(t, dropped.Load, 2*time.Minute, 50*time.Millisecond)
		})
	}
}
