package publish

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"imgbuild/internal/build/progress"
)

// Resource is something billable that this run has made, or has asked for and may have made.
type Resource struct {
	// Name tells the user how to find it in the cloud's console. It is updated once the id is known.
	Name   string
	Remove func(context.Context) error
}

// Ledger tracks the resources that a run creates, so that a failed run can roll them back. Add each one before its
// request is sent, since the reply may be lost.
type Ledger struct{ resources []*Resource }

// Add records a resource and how to remove it.
func (l *Ledger) Add(name string, remove func(context.Context) error) *Resource {
	l.resources = append(l.resources, &Resource{name, remove})
	return l.resources[len(l.resources)-1]
}

// Drop forgets a resource that is to stay, or was never made.
func (l *Ledger) Drop(resource *Resource) {
	l.resources = slices.DeleteFunc(l.resources, func(r *Resource) bool { return r == resource })
}

// LeftoverError lists the resources that a rollback could not remove. It must be shown even after Ctrl-C.
type LeftoverError struct {
	Cause error
	Left  []string
}

func (e *LeftoverError) Error() string {
	return fmt.Sprintf("%v\nthese could not be removed, and may be billed until you remove them:\n  %s", e.Cause, strings.Join(e.Left, "\n  "))
}

func (e *LeftoverError) Unwrap() error { return e.Cause }

// Clear rolls back: it removes every resource, the latest first, even if ctx is cancelled. It returns cause, wrapped
// in a LeftoverError if any resource is left.
func (l *Ledger) Clear(ctx context.Context, log *progress.Log, cause error) error {
	var left []string
	for _, resource := range slices.Backward(l.resources) {
		log.Printf("removing %s", resource.Name)
		removing, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Minute)
		if err := resource.Remove(removing); err != nil {
			left = append(left, fmt.Sprintf("%s (%v)", resource.Name, err))
		}
		cancel()
	}
	l.resources = nil
	if left == nil {
		return cause
	}
	if cause == nil {
		cause = errors.New("the image was published")
	}
	return &LeftoverError{cause, left}
}
