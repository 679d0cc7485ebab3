package cache

import (
	"fmt"
	"io/fs"
	"runtime"
	"strings"
	"sync"

	"github.com/opencontainers/go-digest"

	"imgbuild"
)

// builderID changes with any code that shapes a derived entry, the standard library's included. The program's own hash
// would do too, but would change with every edit of a command, and differ for each test.
var builderID = sync.OnceValues(func() (digest.Digest, error) { return sourceID(imgbuild.BuilderSource) })

func sourceID(source fs.FS) (digest.Digest, error) {
	digester := digest.SHA256.Digester()
	fmt.Fprintln(digester.Hash(), runtime.Version())
	err := fs.WalkDir(source, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || strings.HasSuffix(name, "_test.go") {
			return err
		}
		data, err := fs.ReadFile(source, name)
		fmt.Fprintf(digester.Hash(), "%q %d %s", name, len(data), data)
		return err
	})
	return digester.Digest(), err
}
