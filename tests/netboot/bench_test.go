package netboot

import (
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"imgbuild/internal/testkit"
	"imgbuild/tests/internal/harness"
)

const (
	clients  = 200
	rootSize = 340 << 20 // the quickstart's
)

// fetchAtOnce returns gigabytes a second, once every client has checked its copy.
func fetchAtOnce(b *testing.B, url string, want uint32) float64 {
	b.Helper()
	var group errgroup.Group
	start := time.Now()
	for range clients {
		group.Go(func() error {
			prepared, err := http.NewRequestWithContext(b.Context(), http.MethodGet, url, nil)
			if err != nil {
				return err
			}
			response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Do(prepared)
			if err != nil {
				return err
			}
			defer response.Body.Close()
			sum := crc32.NewIEEE()
			if size, err := io.CopyBuffer(sum, response.Body, make([]byte, 256<<10)); err != nil || size != rootSize || sum.Sum32() != want {
				return fmt.Errorf("a wrong copy of %d bytes: %w", size, err)
			}
			return nil
		})
	}
	require.NoError(b, group.Wait())
	return clients * rootSize / 1e9 / time.Since(start).Seconds()
}

// startNginx has Debian's settings for files, and a worker for each core.
func startNginx(b *testing.B, root string) (url string) {
	b.Helper()
	listener, err := new(net.ListenConfig).Listen(b.Context(), "tcp", "127.0.0.1:0")
	require.NoError(b, err)
	require.NoError(b, listener.Close())
	dir, address := b.TempDir(), listener.Addr().String()
	config := fmt.Sprintf("daemon off; user root; worker_processes auto; pid %s/pid; events { worker_connections 1024; }\n", dir) +
		fmt.Sprintf("http { sendfile on; tcp_nopush on; access_log off; server { listen %s; root \"%s\"; }\n", address, root)
	for _, kind := range []string{"client_body", "proxy", "fastcgi", "uwsgi", "scgi"} {
		config += fmt.Sprintf("%s_temp_path %s;\n", kind, dir)
	}
	nginx := exec.CommandContext(b.Context(), testkit.Find(b, "nginx"), "-e", "stderr", "-c", testkit.Write(b, dir, "nginx.conf", config+"}"))
	nginx.Cancel = func() error { return nginx.Process.Signal(syscall.SIGTERM) }
	require.NoError(b, nginx.Start())
	b.Cleanup(func() { _ = nginx.Wait() }) // it was told to stop
	require.Eventually(b, func() bool {
		conn, err := new(net.Dialer).DialContext(b.Context(), "tcp", address)
		return err == nil && conn.Close() == nil
	}, time.Minute, 50*time.Millisecond)
	return "http://" + address
}

func BenchmarkRackFetchesTheRoot(b *testing.B) {
	root := make([]byte, rootSize)
	_, err := rand.NewChaCha8([32]byte{}).Read(root)
	require.NoError(b, err)
	p, sum := newRack(b, ""), crc32.ChecksumIEEE(root)
	p.Write(b, "out/pxe/root.img", string(root))
	server, nginx := p.Serve(b, "--listen", "127.0.0.1:0"), startNginx(b, p.Path("out/pxe"))
	figures := testkit.Figures{}
	for b.Loop() {
		figures.Add("GB/s-nginx", fetchAtOnce(b, nginx+"/root.img", sum))
		figures.Add("GB/s-serve", fetchAtOnce(b, server.URL+"/files/root.img", sum))
	}
	figures.Add("MB-peak", float64(harness.PeakMemory(server.Process.Pid))/1e6)
	figures.Report(b)
}
