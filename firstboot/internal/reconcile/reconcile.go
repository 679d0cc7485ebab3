// Package reconcile runs the loops in which a controller's agent looks after objects.
package reconcile

import (
	"context"
	"log"
	"time"
)

// Forever repeats a round, which waits for a change by itself, until ctx ends. It logs each new problem once.
func Forever(ctx context.Context, waiting string, round func(context.Context) error) {
	for lastProblem := ""; ctx.Err() == nil; {
		err := round(ctx)
		if err == nil {
			continue
		}
		if err.Error() != lastProblem {
			lastProblem = err.Error()
			log.Printf("%s wait: %v", waiting, err)
		}
		select {
		case <-ctx.Done():
		case <-time.After(2 * time.Second):
		}
	}
}
