package download

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestBodyThatStallsOrIsCutIsTakenUpAgain(t *testing.T) {
	whole := strings.Repeat("0123456789", 100_000)
	for name, c := range map[string]struct {
		stalls, knowsRanges, changes bool
		faults                       int32
		err                          string
	}{
		"cut":            {knowsRanges: true, faults: 1},
		"stalled":        {knowsRanges: true, faults: 1, stalls: true},
		"without ranges": {faults: 2},
		"for good":       {faults: 100, stalls: true, err: "fallen silent"},
		"changed":        {faults: 1, changes: true, err: "the file has changed"},
	} {
		var requests atomic.Int32
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if requests.Add(1) <= c.faults {
				w.Header().Set("Content-Length", "1000000")
				_, _ = io.WriteString(w, whole[:300_000])
				if c.stalls {
					<-r.Context().Done()
				}
				return
			}
			if c.changes {
				w.Header().Set("ETag", `"new"`)
			}
			if !c.knowsRanges {
				r.Header.Del("Range")
			}
			http.ServeContent(w, r, "", time.Time{}, strings.NewReader(whole))
		}))
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL, nil)
		require.NoError(t, err)
		transport := newTransport(time.Minute)
		if c.stalls {
			transport.patience = 300 * time.Millisecond
		}
		response, err := transport.RoundTrip(request)
		require.NoError(t, err, name)
		got, err := io.ReadAll(response.Body)
		response.Body.Close()
		server.Close()
		if c.err != "" {
			require.ErrorContains(t, err, c.err, name)
			continue
		}
		require.NoError(t, err, name)
		require.True(t, string(got) == whole, name)
	}
}
