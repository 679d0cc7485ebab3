// Package steps runs the stages of a boot and reports them on the console.
package steps

import (
	"context"
	"errors"
	"fmt"
	"time"

	"imgbuild/internal/contract/status"
)

// Step is idempotent: after a crash it is simply run again.
type Step struct {
	Name status.Step
	Run  func(context.Context, *Progress) error
}

// Progress is a running step's voice.
type Progress struct {
	step   status.Step
	report func(status.Event)
	note   string
}

// Run stops at the first step that fails.
func Run(ctx context.Context, report func(status.Event), steps ...Step) error {
	for _, step := range steps {
		start := time.Now()
		progress := &Progress{step: step.Name, report: report}
		report(status.Event{Step: step.Name, State: status.Started})
		if err := step.Run(ctx, progress); err != nil {
			if ctx.Err() == nil {
				report(status.Event{Step: step.Name, State: status.Failed, Detail: err.Error()})
			}
			return fmt.Errorf("%s: %w", step.Name, err)
		}
		detail := fmt.Sprintf("in %.1fs%s", time.Since(start).Seconds(), progress.note)
		report(status.Event{Step: step.Name, State: status.Done, Detail: detail})
	}
	return nil
}

// Note adds to the step's closing line.
func (p *Progress) Note(text string) { p.note += ", " + text }

type finalError struct{ error }

func (e finalError) Unwrap() error { return e.error }

// Final marks an error that waiting will not change.
func Final(err error) error { return finalError{err} }

// Await tries until it succeeds or meets a Final error, saying now and then what it waits for and the last error.
func (p *Progress) Await(ctx context.Context, what string, try func(context.Context) error) error {
	const (
		slowestPoll = 2 * time.Second
		firstReport = 5 * time.Second
		reportEvery = 20 * time.Second
	)
	nextReport := time.Now().Add(firstReport)
	for pause := 25 * time.Millisecond; ; pause = min(2*pause, slowestPoll) {
		err := try(ctx)
		if _, final := errors.AsType[finalError](err); err == nil || final {
			return err
		}
		if time.Now().After(nextReport) {
			p.report(status.Event{Step: p.step, State: status.Waiting, Detail: fmt.Sprintf("for %s: %v", what, err)})
			nextReport = time.Now().Add(reportEvery)
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("gave up waiting for %s: %w", what, err)
		case <-time.After(pause):
		}
	}
}
