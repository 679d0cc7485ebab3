// Package fakecloud stands in for AWS and Azure on loopback, and is as strict as their published contracts.
package fakecloud

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Fault is what goes wrong with one request.
type Fault int

// The faults.
const (
	None Fault = iota
	Throttle
	ServerError
	// Drop closes the connection before the request has had any effect, and LoseReply after it has.
	Drop
	LoseReply
	// Deny is a refusal that no retry changes.
	Deny
)

// Passing lists the faults that a retry gets past.
var Passing = []Fault{Throttle, ServerError, Drop, LoseReply}

// reply is an answer that is not sent yet.
type reply struct {
	status int
	header http.Header
	body   string
}

// service is what the fakes share. Set its fields before the first request.
type service struct {
	// Inject chooses the fault of an operation's nth request, counted from 1.
	Inject func(operation string, n int) Fault
	// Latency is added to every request.
	Latency time.Duration
	// Slowness is how many polls a long operation lasts, and for how many requests a new thing seems missing.
	Slowness int

	tb    testing.TB
	dir   string
	mu    sync.Mutex
	calls map[string]int
	made  int
}

func (s *service) init(tb testing.TB) {
	tb.Helper()
	s.tb, s.dir, s.calls = tb, tb.TempDir(), map[string]int{}
}

// nextTime dates each new thing an hour after the last.
func (s *service) nextTime() time.Time {
	s.made++
	return time.Date(2026, time.January, 1, s.made, 0, 0, 0, time.UTC)
}

// Calls is how many requests there have been for an operation.
func (s *service) Calls(operation string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls[operation]
}

// SetFaults replaces Inject while requests may be under way.
func (s *service) SetFaults(inject func(operation string, n int) Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.Inject = inject
}

func readBody(r *http.Request) ([]byte, bool) {
	body := bytes.NewBuffer(make([]byte, 0, r.ContentLength+bytes.MinRead))
	_, err := body.ReadFrom(r.Body)
	return body.Bytes(), err == nil
}

// serve answers with handle, or with the fault that is injected. refuse spells out a fault in the service's own way.
func (s *service) serve(w http.ResponseWriter, operation string, handle func() reply, refuse func(Fault) reply) {
	time.Sleep(s.Latency)
	s.mu.Lock()
	s.calls[operation]++
	fault := None
	if s.Inject != nil {
		fault = s.Inject(operation, s.calls[operation])
	}
	var answer reply
	switch fault {
	case None, LoseReply:
		answer = handle()
	case Throttle, ServerError, Deny:
		answer = refuse(fault)
	case Drop:
	}
	s.mu.Unlock()
	if fault == Drop || fault == LoseReply {
		panic(http.ErrAbortHandler)
	}
	for name, values := range answer.header {
		w.Header()[name] = values
	}
	w.WriteHeader(answer.status)
	_, _ = io.WriteString(w, answer.body) // the client may have given up
}

// newDisk is a sparse file that lasts as long as the test.
func (s *service) newDisk(name string, size int64) *os.File {
	file, err := os.Create(filepath.Join(s.dir, name))
	require.NoError(s.tb, err)
	require.NoError(s.tb, file.Truncate(size))
	s.tb.Cleanup(func() { file.Close() })
	return file
}

func (s *service) start(server *httptest.Server) *httptest.Server {
	s.tb.Cleanup(server.Close)
	return server
}

// lasting counts down the polls of something slow, or the requests for which something new seems missing.
type lasting int

// over uses up one.
func (l *lasting) over() bool {
	*l--
	return *l < 0
}
