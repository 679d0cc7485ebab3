package etcd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"imgbuild/firstboot/internal/guard"
	"imgbuild/firstboot/internal/host"
	"imgbuild/firstboot/internal/steps"
	"imgbuild/internal/contract/endpoints"
	"imgbuild/internal/contract/nodeconf"
	"imgbuild/internal/contract/paths"
	"imgbuild/internal/contract/status"
)

// A restore is prepared in stagingDir. Renaming that to restoredDir commits it, and Start does the rest.
const (
	stagingDir  = paths.EtcdDir + "/imgbuild-staging"
	stagedCopy  = stagingDir + "/snapshot"
	restoredDir = paths.EtcdDir + "/imgbuild-restored"
	absentFile  = "/absent"
)

func (m *Member) peersExcept(absent []string) []nodeconf.Controller {
	return slices.DeleteFunc(m.Peers(), func(peer nodeconf.Controller) bool { return slices.Contains(absent, peer.Name) })
}

// Restore replaces the whole cluster's data with a snapshot's. The peers named as absent are not waited for.
func (m *Member) Restore(ctx context.Context, progress *steps.Progress, source io.Reader, absent []string) error {
	if err := m.checkMount(); err != nil {
		return err
	}
	lock := flock.New(m.Root+paths.EtcdDir, flock.SetFlag(os.O_RDONLY))
	defer lock.Close()
	locked, lockErr := lock.TryLock()
	begun, err := m.RestoreBegun()
	if err := errors.Join(lockErr, err); err != nil {
		return err
	}
	if !locked || begun {
		return errors.New("a restore is under way already; see `imgbuild-node status`")
	}
	defer guard.Discard(m.Root, stagingDir)
	if err := m.stage(progress, source, absent); err != nil {
		return fmt.Errorf("nothing was changed: %w", err)
	}
	if err := m.checkPeers(ctx, absent); err != nil {
		return fmt.Errorf("nothing was changed: %w", err)
	}
	unix.Sync()
	if err := errors.Join(guard.Remove(m.Root, restoredDir), guard.Move(m.Root, stagingDir, restoredDir)); err != nil {
		return err
	}
	return progress.Await(ctx, "the controllers to take up the data", func(ctx context.Context) error {
		facts, err := m.observeData()
		if err != nil {
			return err
		}
		if facts.hasRestored {
			return errors.New("they are stopping; this goes on without the command, and `imgbuild-node status` shows it")
		}
		if err := m.printHealth(ctx, io.Discard, append(m.peersExcept(absent), m.Member())); err != nil {
			return err
		}
		return listening(ctx, endpoints.Loopback, endpoints.APIPort)
	})
}

func (m *Member) checkPeers(ctx context.Context, absent []string) error {
	peers := m.peersExcept(absent)
	if len(peers)+len(absent) != len(m.Peers()) {
		return fmt.Errorf("--without takes names from %v, not %v", m.Peers(), absent)
	}
	for _, peer := range m.ask(ctx, peers, http.MethodGet, statusPath) {
		if peer.err != nil {
			return fmt.Errorf("%w; it may hold data and come back with it. If it is gone for good, add --without %s", peer.err, peer.from.Name)
		}
		if peer.State == restoring {
			return fmt.Errorf("%s is restoring already", peer.from.Name)
		}
	}
	return nil
}

func (m *Member) stage(progress *steps.Progress, source io.Reader, absent []string) error {
	if err := errors.Join(guard.Remove(m.Root, stagingDir), os.Mkdir(m.Root+stagingDir, 0o700)); err != nil {
		return err
	}
	copied, err := os.OpenFile(m.Root+stagedCopy, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer guard.Discard(m.Root, stagedCopy)
	_, err = io.Copy(copied, source)
	if err = errors.Join(err, copied.Close()); err != nil {
		return fmt.Errorf("copy the snapshot: %w", err)
	}
	found, err := verify(copied.Name())
	if err != nil {
		return err
	}
	if stored, err := originIn(copied.Name()); err != nil {
		return err
	} else if stored != nil {
		if err := m.accept("the snapshot", stored); err != nil {
			return err
		}
	}
	progress.Note(status.Note{Kind: status.NoteSnapshot, Count: found.TotalKey, Revision: found.Revision})
	err = snapshots.Restore(snapshot.RestoreConfig{
		SnapshotPath: copied.Name(), OutputDataDir: m.Root + stagingDir + "/data",
		Name: m.Name, PeerURLs: []string{peerURL(m.Member())}, InitialCluster: entry(m.Member()), InitialClusterToken: m.token,
		RevisionBump: revisionBump(found.Revision, host.Now()), MarkCompacted: true,
	})
	if err != nil {
		return err
	}
	return errors.Join(guard.Move(m.Root, stagingDir+"/data/member", stagingDir+"/member"), os.WriteFile(m.Root+stagingDir+absentFile, []byte(strings.Join(absent, "\n")), 0o600))
}

// revisionBump moves the revision past every one that a watcher may have seen. A fixed step would
// not, on a second restore from the same snapshot, so it also goes by the clock.
func revisionBump(revision int64, now time.Time) uint64 {
	const leastBump, mostWritesPerSecond = 1_000_000_000, 100_000
	return uint64(max(leastBump, now.Unix()*mostWritesPerSecond-revision))
}

// originIn returns the last value of originKey in a snapshot, or nil.
func originIn(file string) (stored []byte, err error) {
	db, err := bbolt.Open(file, 0o400, &bbolt.Options{ReadOnly: true})
	if err != nil {
		return nil, err
	}
	defer db.Close()
	err = db.View(func(tx *bbolt.Tx) error {
		revisions := tx.Bucket([]byte("key"))
		if revisions == nil {
			return errors.New("the snapshot has no keys")
		}
		return revisions.ForEach(func(_, value []byte) error {
			var pair mvccpb.KeyValue
			err := proto.Unmarshal(value, &pair)
			if string(pair.Key) == originKey {
				stored = pair.Value
			}
			return err
		})
	})
	return stored, err
}

// takeRestored puts the restored data in place once all peers are blank. They stay blank while this node reports that it is restoring.
func (m *Member) takeRestored(ctx context.Context, progress *steps.Progress) error {
	absent, err := host.ReadLine(m.Root + restoredDir + absentFile)
	if err != nil {
		return err
	}
	peers := m.peersExcept(strings.Fields(absent))
	err = progress.Await(ctx, "the other controllers to set their data aside", func(ctx context.Context) error {
		return m.ask(ctx, peers, http.MethodPost, resetPath).allBlank()
	})
	if err != nil {
		return err
	}
	if err := m.setAside(); err != nil {
		return err
	}
	if err := guard.Move(m.Root, restoredDir+"/member", memberDir); err != nil {
		return err
	}
	unix.Sync()
	progress.Note(status.Note{Kind: status.NoteRestored})
	return guard.Remove(m.Root, restoredDir)
}
