package catalog

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestEndOfLifeIsWarnedOfFromTheNextDay(t *testing.T) {
	release, err := FindKubernetes("1.36")
	require.NoError(t, err)
	lastDay := time.Date(2027, time.June, 28, 12, 0, 0, 0, time.UTC)
	require.Empty(t, release.Warnings(lastDay))
	require.Equal(t, []string{"Kubernetes 1.36 reached its end of life on 2027-06-28 and gets no security fixes"}, release.Warnings(lastDay.AddDate(0, 0, 1)))
}
