package steps

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"imgbuild/internal/contract/status"
)

func TestStuckStepSaysWhatItWaitsForAndAFailureStopsTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		until := time.Now().Add(10 * time.Second)
		err := Run(t.Context(), func(e status.Event) { log.WriteString(e.String() + "\n") },
			Step{status.StepRoot, func(ctx context.Context, p *Progress) error {
				return p.Await(ctx, "the disk", func(context.Context) error {
					if time.Now().Before(until) {
						return errors.New("not\nthere")
					}
					return nil
				})
			}},
			Step{status.StepState, func(context.Context, *Progress) error { return errors.New("too small") }},
			Step{status.StepIgnition, func(context.Context, *Progress) error { return nil }})
		require.EqualError(t, err, "state: too small")
		require.Equal(t, `imgbuild: root: started
imgbuild: root: waiting for the disk: not there
imgbuild: root: done in 11.2s
imgbuild: state: started
imgbuild: state: failed too small
`, log.String())

		var table strings.Builder
		require.NoError(t, writeStatus(&table, status.Steps, log.String()))
		require.Regexp(t, `^root +done +in 11.2s\nstate +failed +too small\nignition +pending`, table.String())
	})
}
