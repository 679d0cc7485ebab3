// Package netboot tests `imgbuild serve` as machines meet it, with stand-ins for a build's files.
package netboot

import (
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"imgbuild/internal/testkit"
	"imgbuild/tests/internal/harness"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

const (
	controllerMAC = "52:54:00:aa:bb:01"
	strangerMAC   = "52:54:00:aa:bb:99"
	workerUUID    = "00112233-4455-6677-8899-aabbccddeeff"

	rack = testkit.SpecHead + `cluster: {endpoint: 192.0.2.11}
nodes:
  - {name: cp1, role: controller, address: 192.0.2.11, mac: 5254.00AA.BB01, install: {serial: "a b||c"}}
  - {name: w1, uuid: ` + workerUUID + `, live: true}
`
)

var loader = strings.Repeat("stand-in for iPXE ", 1000)

func newRack(tb testing.TB, more string) harness.Project {
	tb.Helper()
	p := harness.NewProject(tb, rack+more)
	p.Succeed(tb, "secrets", "init")
	for _, name := range []string{"vmlinuz", "initramfs.img", "root.img", "frame.zst", "ipxe.efi", "undionly.kpxe"} {
		p.Write(tb, "out/pxe/"+name, name+loader)
	}
	describe(tb, p, "first")
	return p
}

func describe(tb testing.TB, p harness.Project, imageID string) {
	tb.Helper()
	p.Write(tb, "out/pxe/netboot.json", `{"version": 1, "imageID": "`+imageID+`", "arguments": ["quiet", "site=${x}||reboot"]}`)
}

func request(t *testing.T, method, url, body string) (status int, answer string) {
	t.Helper()
	prepared, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	require.NoError(t, err)
	response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Do(prepared)
	require.NoError(t, err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, string(data)
}

func statusOf(t *testing.T, url string) int {
	t.Helper()
	status, _ := request(t, http.MethodGet, url, "")
	return status
}

func get(t *testing.T, url string) string {
	t.Helper()
	status, answer := request(t, http.MethodGet, url, "")
	require.Equal(t, http.StatusOK, status, answer)
	return answer
}

// argument returns the value of a kernel argument in an iPXE script.
func argument(t *testing.T, script, name string) string {
	t.Helper()
	found := regexp.MustCompile(` ` + name + `=(\S+)`).FindStringSubmatch(script)
	require.NotNil(t, found, script)
	return found[1]
}
