package download

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"
)

// Transport gives up on a server that falls silent, and takes a body up again where it stalled or was cut.
func Transport() http.RoundTripper { return newTransport(time.Minute) }

func newTransport(patience time.Duration) resumingTransport {
	plain := http.DefaultTransport.(*http.Transport).Clone()
	plain.ResponseHeaderTimeout = patience
	plain.DisableCompression = true // a .tar.gz must arrive as it was hashed
	return resumingTransport{plain, patience}
}

type resumingTransport struct {
	plain    http.RoundTripper
	patience time.Duration
}

func (t resumingTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method != http.MethodGet {
		return t.plain.RoundTrip(request)
	}
	body := &resumingBody{resumingTransport: t, request: request}
	response, err := body.send(request.Header)
	if err == nil {
		body.resumable, body.version = response.StatusCode == http.StatusOK, response.Header.Get("ETag")
		response.Body = body
	}
	return response, err
}

var errSilent = errors.New("the server has fallen silent")

type resumingBody struct {
	resumingTransport
	request   *http.Request
	resumable bool
	// version is the first answer's ETag, so that two versions of a file are not joined.
	version string

	current io.ReadCloser
	cancel  context.CancelCauseFunc
	broken  error
	// read counts the bytes so far, and failures the tries since the last of them.
	read     int64
	failures int
}

func (b *resumingBody) send(header http.Header) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(b.request.Context())
	request := b.request.Clone(ctx)
	request.Header = header
	response, err := b.plain.RoundTrip(request)
	if err != nil {
		cancel(err)
		return nil, err
	}
	b.current, b.cancel, b.broken = response.Body, cancel, nil
	return response, nil
}

func (b *resumingBody) Close() error {
	defer b.cancel(nil)
	return b.current.Close()
}

func (b *resumingBody) Read(data []byte) (int, error) {
	const mostFailures = 3
	for len(data) > 0 {
		count, err := b.readOnce(data)
		b.read += int64(count)
		switch {
		case err == io.EOF: //nolint:errorlint // a connection that was cut is another error
			return count, err
		case count > 0:
			b.failures = 0
			return count, nil
		case err == nil:
			continue
		case !b.resumable || b.failures == mostFailures || b.request.Context().Err() != nil:
			return 0, err
		}
		b.failures++
		if resumeErr := b.resume(); resumeErr != nil {
			return 0, fmt.Errorf("%w, and the download cannot be taken up again: %w", err, resumeErr)
		}
	}
	return 0, nil
}

// readOnce repeats the connection's first error, which its own reader may turn into a plain end.
func (b *resumingBody) readOnce(data []byte) (count int, err error) {
	if b.broken == nil {
		cancel := b.cancel
		defer time.AfterFunc(b.patience, func() { cancel(errSilent) }).Stop()
		count, b.broken = b.current.Read(data)
	}
	return count, b.broken
}

func (b *resumingBody) resume() error {
	b.Close()
	header := b.request.Header.Clone()
	header.Set("Range", fmt.Sprintf("bytes=%d-", b.read))
	response, err := b.send(header) //nolint:bodyclose // it is b.current
	switch {
	case err != nil:
		return err
	case response.StatusCode != http.StatusPartialContent && response.StatusCode != http.StatusOK:
		return fmt.Errorf("the server answered %s", response.Status)
	case response.Header.Get("ETag") != b.version:
		return errors.New("the file has changed")
	case response.StatusCode == http.StatusOK:
		// The server knows no ranges, so what was read already comes again.
		b.current = &skippingBody{b.current, b.read}
	}
	return nil
}

// skippingBody drops the start of a body.
type skippingBody struct {
	io.ReadCloser
	skip int64
}

func (s *skippingBody) Read(data []byte) (int, error) {
	if s.skip == 0 {
		return s.ReadCloser.Read(data)
	}
	count, err := s.ReadCloser.Read(data[:min(int64(len(data)), s.skip)])
	s.skip -= int64(count)
	return 0, err
}
