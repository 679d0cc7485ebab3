package publish

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sync/errgroup"
)

// BlockSize is the size of an uploaded block. EBS requires this size, and Azure accepts it.
const BlockSize = 512 << 10

// How many blocks are in flight, and so in memory.
const (
	DefaultParallel = 64
	MaxParallel     = 128
)

// Upload calls put for every block of the disk, in parallel. That includes blocks of zeros: in an encrypted EBS
// snapshot, a block that is left out need not read as zeros.
func (s *Source) Upload(ctx context.Context, options Options, put func(ctx context.Context, index int, block []byte) error) error {
	meter := options.Log.Meter("upload", s.Disk.Size())
	defer meter.Close()
	free := make(chan []byte, options.Parallel)
	for range options.Parallel {
		free <- make([]byte, BlockSize)
	}
	read := digest.SHA256.Digester()
	disk := io.TeeReader(io.NewSectionReader(s.Disk, 0, s.Disk.Size()), read.Hash())
	group, uploading := errgroup.WithContext(ctx)
	for index := 0; int64(index)*BlockSize < s.Disk.Size() && uploading.Err() == nil; index++ {
		block := <-free
		if _, err := io.ReadFull(disk, block); err != nil { // a disk's size is a multiple of BlockSize
			return errors.Join(err, group.Wait())
		}
		group.Go(func() error {
			defer func() { free <- block }()
			err := put(uploading, index, block)
			if err == nil {
				meter.Add(BlockSize)
			}
			return err
		})
	}
	if err := errors.Join(group.Wait(), ctx.Err()); err != nil {
		return err
	}
	if read.Digest() != s.Digest {
		return errors.New("the image changed while it was uploaded")
	}
	return nil
}

// RequestTimeout ends a request on a connection that has gone silent, so that it is tried again.
const RequestTimeout = 3 * time.Minute

// KeepConnections lets every parallel request reuse its connection.
func KeepConnections(transport *http.Transport) {
	transport.MaxIdleConns, transport.MaxIdleConnsPerHost = 2*MaxParallel, MaxParallel
}

// Poll calls ask until it is done or fails, with pauses that grow to 15 times o.Pause.
func (o Options) Poll(ctx context.Context, ask func() (done bool, err error)) error {
	for pause := o.Pause; ; pause = min(pause*3/2, 15*o.Pause) {
		if done, err := ask(); done || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
}
