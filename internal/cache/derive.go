package cache

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"
	"github.com/opencontainers/go-digest"
)

// Step is work whose result depends on its inputs alone.
type Step struct {
	// Title is shown while the step runs. An empty one keeps it quiet.
	Title string
	// Inputs must spell out everything that shapes the result. Whoever changes
	// what Make produces must change them too, or old results are served.
	Inputs []string
	// Make writes the file out. The folder that out is in is its to use.
	Make func(out string) error
}

// Derive returns the step's result, running the step only if no build has.
func (s *Store) Derive(ctx context.Context, step Step) (Blob, error) {
	record := filepath.Join(s.dir, "steps", digest.FromString(fmt.Sprintf("%q", step.Inputs)).Encoded())
	running := flock.New(record + ".lock")
	if _, err := running.TryLockContext(ctx, 200*time.Millisecond); err != nil {
		return Blob{}, err
	}
	defer running.Close()
	if recorded, err := os.ReadFile(record); err == nil {
		if blob, found := s.Lookup(digest.Digest(recorded)); found {
			if step.Title != "" {
				s.log.Printf("%s: cached", step.Title)
			}
			return blob, nil
		}
	}
	var blob Blob
	run := func() (err error) {
		if blob, err = s.runStep(step); err != nil {
			return err
		}
		return renameio.WriteFile(record, []byte(blob.Digest), 0o644, renameio.WithTempDir(s.scratch))
	}
	var err error
	if step.Title == "" {
		err = run()
	} else {
		err = s.log.Step(step.Title, run)
	}
	return blob, err
}

func (s *Store) runStep(step Step) (Blob, error) {
	dir, err := s.TempDir()
	if err != nil {
		return Blob{}, err
	}
	defer os.RemoveAll(dir)
	out := filepath.Join(dir, "result")
	if err := step.Make(out); err != nil {
		return Blob{}, err
	}
	blob, err := HashFile(out)
	if err != nil {
		return Blob{}, err
	}
	return s.adopt(blob)
}
