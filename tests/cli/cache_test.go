package cli

import (
	"bufio"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imgbuild/internal/build/cache"
	"imgbuild/internal/testkit"
	"imgbuild/tests/internal/harness"
)

const everyFormat = "--format=raw,qcow2,vhd,pxe,iso"

// elsewhere is another user's machine, in another part of the world, with no network and an empty cache.
type elsewhere struct{ harness.Project }

func newElsewhere(t *testing.T, from harness.Project) elsewhere {
	t.Helper()
	e := elsewhere{harness.Project{Dir: t.TempDir()}}
	for _, name := range []string{"imgbuild.yaml", "imgbuild.lock", "own.key", "own.crt"} {
		e.Write(t, name, from.Read(t, name))
	}
	e.Env = []string{"IMGBUILD_CACHE=" + e.Path("cache"), "GOMODCACHE=" + e.Path("none"), "TZ=Pacific/Chatham", "LC_ALL=tr_TR.UTF-8", "GOMAXPROCS=7"}
	return e
}

// command gets a temporary folder and processes that end with it, so that killing it leaves nothing on this host.
func (e elsewhere) command(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	namespaces := []string{"--net", "--mount", "--pid", "--kill-child", "--mount-proc"}
	if os.Geteuid() != 0 {
		namespaces = append(namespaces, "--map-auto", "--map-root-user")
	}
	const script = `umask 077 && mount -t tmpfs none /mnt && TMPDIR=/mnt exec "$0" "$@"`
	return e.Command(t, "unshare", append(append(namespaces, "sh", "-c", script, harness.Binary), args...)...)
}

func (e elsewhere) run(t *testing.T, args ...string) string {
	t.Helper()
	said, err := e.command(t, args...).CombinedOutput()
	require.NoError(t, err, "%s", said)
	return string(said)
}

// killAfter lets a build get as far as a line of its progress, and then some way further.
func (e elsewhere) killAfter(t *testing.T, line string, further time.Duration) {
	t.Helper()
	require.NoError(t, os.RemoveAll(e.Path("out/SHA256SUMS"))) // in case the last one got to its end
	cmd := e.command(t, "build", everyFormat)
	stderr, err := cmd.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	said := ""
	for lines := bufio.NewScanner(stderr); !strings.Contains(said, line) && lines.Scan(); {
		said += lines.Text() + "\n"
	}
	require.Contains(t, said, line)
	time.Sleep(further)
	t.Logf("killed %s after %q: %v, %v", further, line, cmd.Process.Kill(), cmd.Wait())
}

func damage(t *testing.T, file string) {
	t.Helper()
	require.NoError(t, os.Chmod(file, 0o644))
	opened, err := os.OpenFile(file, os.O_WRONLY, 0)
	require.NoError(t, err)
	_, err = opened.WriteAt([]byte("damage"), 2)
	require.NoError(t, err)
	require.NoError(t, opened.Close())
}

func largest(t *testing.T, pattern string) (found string) {
	t.Helper()
	files, err := filepath.Glob(pattern)
	require.NoError(t, err)
	size := int64(0)
	for _, file := range files {
		if info, err := os.Stat(file); err == nil && info.Size() > size {
			found, size = file, info.Size()
		}
	}
	return found
}

func TestOneLockGivesTheSameBytes(t *testing.T) {
	t.Parallel()
	p := harness.NewProject(t, "")
	p.Write(t, "imgbuild.yaml", flannelSpec+testkit.SigningKey(t, p.Dir, "own")+newMirror(t).Spec())
	p.Lock(t)
	p.Succeed(t, "build", everyFormat)
	p.Succeed(t, "cache", "export", "inputs")
	want, other := p.Read(t, "out/SHA256SUMS"), newElsewhere(t, p)
	requireSame := func(t *testing.T, dir string) {
		t.Helper()
		require.Equal(t, want, other.Read(t, dir+"/SHA256SUMS"))
		require.Zero(t, other.Exec(t, "sh", "-c", `cd "$0" && sha256sum --check SHA256SUMS`, dir).Code)
	}

	t.Run("elsewhere, offline, and killed at random points", func(t *testing.T) {
		other.run(t, "cache", "import", p.Path("inputs"))
		for _, line := range []string{"Debian packages", "convert layer", "pack the initramfs", "compress the system", "write the root", "write out", "write out"} {
			other.killAfter(t, line, rand.N(1500*time.Millisecond))
		}
		other.run(t, "build", everyFormat)
		requireSame(t, "out")
		require.Equal(t, "SHA256SUMS demo.iso demo.qcow2 demo.raw demo.spdx.json demo.vhd manifest.json pxe\n", other.Exec(t, "sh", "-c", "echo $(LC_ALL=C ls -A out)").Stdout)
	})

	t.Run("nothing is done twice, unless the output was touched", func(t *testing.T) {
		require.Equal(t, "out is up to date\n", p.Exec(t, harness.Binary, "build", everyFormat).Stderr)
		damage(t, p.Path("out/demo.vhd"))
		require.Contains(t, p.Exec(t, harness.Binary, "build", everyFormat).Stderr, "write out: done")
		require.Zero(t, p.Exec(t, "sh", "-c", "cd out && sha256sum --check SHA256SUMS").Code)
	})

	t.Run("a damaged entry is replaced, by one of two builds at once on one core each", func(t *testing.T) {
		damage(t, largest(t, other.Path("cache/v1/blobs/*")))
		single := elsewhere{harness.Project{Dir: other.Dir, Env: append(other.Env, "GOMAXPROCS=1")}}
		var said [2][]byte
		var builds sync.WaitGroup
		for i := range said {
			cmd := single.command(t, "build", everyFormat, "-o", fmt.Sprint("out", i))
			builds.Go(func() {
				var err error
				said[i], err = cmd.CombinedOutput()
				assert.NoError(t, err, "%s", said[i])
			})
		}
		builds.Wait()
		require.Equal(t, 1, strings.Count(string(said[0])+string(said[1]), "is damaged and will be replaced"))
		require.Equal(t, 1, strings.Count(string(said[0])+string(said[1]), "write the root: done"))
		requireSame(t, "out0")
		requireSame(t, "out1")
	})

	t.Run("another version of a host's tool is reported", func(t *testing.T) {
		lock := p.Read(t, "imgbuild.lock")
		defer p.Write(t, "imgbuild.lock", lock)
		p.Write(t, "imgbuild.lock", regexp.MustCompile(`(mmdebstrap|qemu-img): .*`).ReplaceAllString(lock, `$1: "0.1"`))
		require.Regexp(t, `made with mmdebstrap 0.1 and this is \d.*\n.*made with qemu-img 0.1`, p.Exec(t, harness.Binary, "build", everyFormat).Stderr)
	})

	t.Run("a registry gives back what the file holds", func(t *testing.T) {
		other.Succeed(t, "cache", "prune", "--unused-days", "0")
		checkRegistry(t, p, harness.Decode[cache.Usage](t, other.Succeed(t, "cache", "--json")))
	})
}

func checkRegistry(t *testing.T, p harness.Project, want cache.Usage) {
	t.Helper()
	registry, fresh := testkit.NewRegistry(t), harness.Project{Dir: t.TempDir()}
	fresh.Env = []string{"IMGBUILD_CACHE=" + fresh.Path("cache")}
	pinned := strings.TrimSpace(p.Succeed(t, "cache", "push", registry.URL+"/team/cache:1"))
	require.Regexp(t, "/team/cache@sha256:", pinned)

	registry.Push(t, "team/app:1", testkit.Image(t, "amd64", testkit.Tar(t, testkit.File("app", "app"))))
	require.Contains(t, fresh.Fail(t, 2, "cache", "pull", registry.URL+"/team/app:1"), "is no imgbuild cache")
	registry.Intercept = func(w http.ResponseWriter, r *http.Request) bool {
		if strings.Contains(r.URL.Path, "/blobs/") {
			http.ServeFile(w, r, p.Path("inputs")) // a sound archive, but not the one that was pushed
		}
		return strings.Contains(r.URL.Path, "/blobs/")
	}
	require.Contains(t, fresh.Fail(t, 1, "cache", "pull", "http://"+pinned), "damaged")
	require.Zero(t, harness.Decode[cache.Usage](t, fresh.Succeed(t, "cache", "--json")).Compiled)

	registry.Intercept = nil
	fresh.Succeed(t, "cache", "pull", "http://"+pinned)
	require.Equal(t, 2, want.Compiled.Entries)
	require.Equal(t, want, harness.Decode[cache.Usage](t, fresh.Succeed(t, "cache", "--json")))
}
