// Package penstock has exact rate limits that processes and machines can share.
//
// A Limiter applies one limit to any number of keys. Rules enforces a rules file in an
// http.Handler, a Route limits one route, and Transport paces an http.Client. All are safe for
// concurrent use.
//
// The package builds everywhere, but limits only on 64-bit Linux, with cgo. Elsewhere Open,
// LoadRules and NewRules return ErrUnsupported, unless they are given WithEnabled(false).
package penstock

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"time"
)

// Test for these with errors.Is.
var (
	ErrInvalid     = errors.New("penstock: a wrong limit, store, rules file or argument")
	ErrStore       = errors.New("penstock: the store cannot decide")
	ErrTooCostly   = errors.New("penstock: the cost is more than the limit's capacity")
	ErrClosed      = errors.New("penstock: it is closed")
	ErrUnsupported = errors.New("penstock: it needs 64-bit Linux and cgo")
)

// Never is the RetryAfter of a cost that is more than the limit's capacity.
const Never = time.Duration(math.MaxInt64)

type libraryError struct {
	kind    error
	message string
}

func (e *libraryError) Error() string { return "penstock: " + e.message }
func (e *libraryError) Unwrap() error { return e.kind }

func invalid(format string, values ...any) error {
	return &libraryError{ErrInvalid, fmt.Sprintf(format, values...)}
}

func checkTexts(texts ...string) error {
	for _, text := range texts {
		if strings.ContainsRune(text, 0) {
			return invalid("a limit, name, store or path cannot have a NUL in it")
		}
	}
	return nil
}

// A Decision describes a key after a call. A refusal is not an error.
type Decision struct {
	Allowed    bool
	Remaining  uint64
	RetryAfter time.Duration // until the same call passes; 0 if it is allowed
	ResetAfter time.Duration // until the key has its full capacity again
	Banned     bool
	BannedFor  time.Duration // how long the ban has left to run
	Found      bool          // a reset or unban had an effect, or the lease was held
	Degraded   bool          // the store was failing, and its on_error decided
	Lease      uint64        // what a take got under a cap, or 0
	Time       time.Time
	Each       []Decision // for a group of several checks
}
