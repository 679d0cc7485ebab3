// Package fault tells wrong input (exit 2) from failed work (exit 1).
package fault

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
)

// Position is a place in a user's file. A field is zero if it is unknown.
type Position struct {
	File   string `json:"file,omitempty"`
	Line   int    `json:"line,omitempty"`
	Column int    `json:"column,omitempty"`
}

// Problem is one mistake in the input.
type Problem struct {
	Position
	Message string `json:"message"`
}

func (p Problem) String() string {
	switch {
	case p.File == "":
		return p.Message
	case p.Line == 0:
		return fmt.Sprintf("%s: %s", p.File, p.Message)
	case p.Column == 0:
		return fmt.Sprintf("%s:%d: %s", p.File, p.Line, p.Message)
	}
	return fmt.Sprintf("%s:%d:%d: %s", p.File, p.Line, p.Column, p.Message)
}

// Problems gathers mistakes so that all are reported at once.
type Problems []Problem

func (ps Problems) Error() string {
	lines := make([]string, len(ps))
	for i, p := range ps {
		lines[i] = p.String()
	}
	return strings.Join(lines, "\n")
}

// Addf records a mistake.
func (ps *Problems) Addf(at Position, format string, args ...any) {
	*ps = append(*ps, Problem{at, fmt.Sprintf(format, args...)})
}

// Err returns the problems as an error, or nil if there are none.
func (ps Problems) Err() error {
	if len(ps) == 0 {
		return nil
	}
	return ps
}

// Inputf returns an error for one mistake in the input that has no position in a file.
func Inputf(format string, args ...any) error {
	return Problems{{Message: fmt.Sprintf(format, args...)}}
}

// IsInput reports whether err is a mistake in the user's input.
func IsInput(err error) bool {
	_, is := errors.AsType[Problems](err)
	return is
}

// IsDiskFull reports whether err is a full disk or quota. It matches the text, since tools and some libraries lose the errno.
func IsDiskFull(err error) bool {
	text := strings.ToLower(err.Error())
	return strings.Contains(text, syscall.ENOSPC.Error()) || strings.Contains(text, syscall.EDQUOT.Error())
}
