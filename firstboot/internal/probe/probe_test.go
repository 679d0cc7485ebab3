package probe

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"imgbuild/internal/testkit"
)

func TestGetPrintsThePage(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "pod-1") }))
	defer server.Close()
	out, err := os.Create(t.TempDir() + "/out")
	require.NoError(t, err)
	stdout := os.Stdout
	os.Stdout = out
	err = Run(t.Context(), []string{"get", server.URL})
	os.Stdout = stdout
	require.NoError(t, errors.Join(err, out.Close()))
	require.Equal(t, "pod-1", testkit.Read(t, out.Name()))
	require.ErrorContains(t, Run(t.Context(), []string{"get"}), "usage")
}
