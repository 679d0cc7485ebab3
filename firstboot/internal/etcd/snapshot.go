package etcd

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/gofrs/flock"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.uber.org/zap"

	"imgbuild/internal/contract/clusterconf"
	"imgbuild/internal/contract/endpoints"
	"imgbuild/internal/contract/paths"
)

const (
	timeLayout     = "20060102T150405.000Z"
	snapshotLayout = timeLayout + ".db"
)

var snapshots = snapshot.NewV3(zap.NewNop())

// Snapshot saves and verifies one, and only then prunes the older ones. It needs no quorum.
func (m *Member) Snapshot(ctx context.Context) (file string, err error) {
	if err := os.MkdirAll(m.Root+paths.SnapshotDir, 0o700); err != nil {
		return "", err
	}
	lock := flock.New(m.Root+paths.SnapshotDir, flock.SetFlag(os.O_RDONLY))
	if _, err := lock.TryLockContext(ctx, time.Second); err != nil {
		return "", err
	}
	defer lock.Close()
	if err := m.checkRoom(); err != nil {
		return "", err
	}
	unverified := m.Root + paths.SnapshotDir + "/.unverified"
	defer os.Remove(unverified)
	if err := m.save(ctx, unverified); err != nil {
		return "", err
	}
	if _, err := verify(unverified); err != nil {
		return "", err
	}
	file = filepath.Join(m.Root+paths.SnapshotDir, time.Now().UTC().Format(snapshotLayout))
	if err := os.Rename(unverified, file); err != nil {
		return "", err
	}
	syscall.Sync()
	return file, pruneSnapshots(m.Root+paths.SnapshotDir, filepath.Base(file), m.Cluster.Snapshots)
}

// save falls back on etcd's own file, since a member that started without a quorum serves no client.
func (m *Member) save(ctx context.Context, file string) error {
	unreachable := m.with(ctx, endpoints.Loopback, func(ctx context.Context, local *clientv3.Client) error {
		_, err := local.Status(ctx, local.Endpoints()[0])
		return err
	})
	if unreachable != nil {
		if err := m.copyAtRest(file); err != nil {
			return fmt.Errorf("etcd does not answer (%w), and its file cannot be copied: %w", unreachable, err)
		}
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Minute)
	defer cancel()
	_, err := snapshots.Save(ctx, m.clientConfig(endpoints.Loopback), file)
	return err
}

// copyAtRest reads the database twice, to be sure that nothing wrote to it meanwhile.
func (m *Member) copyAtRest(file string) error {
	source, err := os.Open(m.Root + databaseFile)
	if err != nil {
		return err
	}
	defer source.Close()
	copied, err := os.OpenFile(file, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	first, second := sha256.New(), sha256.New()
	size, copyErr := io.Copy(io.MultiWriter(copied, first), source)
	_, rereadErr := io.Copy(second, io.NewSectionReader(source, 0, size+1))
	_, hashErr := copied.Write(first.Sum(nil))
	if err := errors.Join(copyErr, rereadErr, hashErr, copied.Close()); err != nil || bytes.Equal(first.Sum(nil), second.Sum(nil)) {
		return err
	}
	return errors.New("it is being written to")
}

// checkRoom keeps a snapshot from filling the state so far that the kubelet evicts pods.
func (m *Member) checkRoom() error {
	database, err := os.Stat(m.Root + databaseFile)
	if err != nil {
		return fmt.Errorf("this controller has no data: %w", err)
	}
	var disk syscall.Statfs_t
	if err := syscall.Statfs(m.Root+paths.SnapshotDir, &disk); err != nil {
		return err
	}
	const keptFreePercent = 15
	if left := int64(disk.Bavail)*disk.Bsize - database.Size(); left < int64(disk.Blocks)*disk.Bsize*keptFreePercent/100 {
		return fmt.Errorf("a snapshot of %d MiB would leave less than %d%% of %s free; enlarge the disk, or keep fewer", database.Size()>>20, keptFreePercent, paths.SnapshotDir)
	}
	return nil
}

// verify checks the hash that etcd appends, and then every page of the database.
func verify(file string) (snapshot.Status, error) {
	source, err := os.Open(file)
	if err != nil {
		return snapshot.Status{}, err
	}
	defer source.Close()
	info, err := source.Stat()
	if err != nil {
		return snapshot.Status{}, err
	}
	hash := sha256.New()
	_, copyErr := io.CopyN(hash, source, max(0, info.Size()-sha256.Size))
	stored, readErr := io.ReadAll(source)
	if err := errors.Join(copyErr, readErr); err != nil {
		return snapshot.Status{}, err
	}
	if !bytes.Equal(stored, hash.Sum(nil)) {
		return snapshot.Status{}, errors.New("the snapshot does not match its hash: it is damaged or cut short, or is none")
	}
	return snapshots.Status(file)
}

func pruneSnapshots(dir, justTaken string, keep clusterconf.Retention) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	for _, name := range expiredSnapshots(names, justTaken, keep) {
		if err := os.Remove(filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	return nil
}
