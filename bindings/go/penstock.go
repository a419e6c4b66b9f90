// Package penstock has exact rate limits that processes and machines can share.
//
// A Limiter applies one limit to any number of keys. Rules enforces a rules file in an
// http.Handler, and Transport paces an http.Client. All are safe for concurrent use.
package penstock

/*
#cgo pkg-config: penstock-rules penstock-redis
#cgo CFLAGS: -D_GNU_SOURCE
#include <stdlib.h>
#include "bridge.h"
*/
import "C"

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"
)

// Test for these with errors.Is.
var (
	ErrInvalid   = errors.New("penstock: a wrong limit, store, rules file or argument")
	ErrStore     = errors.New("penstock: the store cannot decide")
	ErrTooCostly = errors.New("penstock: the cost is more than the limit's capacity")
	ErrClosed    = errors.New("penstock: it is closed")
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

func kindOf(status C.penstock_status) error {
	switch status {
	case C.PENSTOCK_INVALID, C.PENSTOCK_MIXED_GROUP:
		return ErrInvalid
	case C.PENSTOCK_STOPPED:
		return ErrClosed
	case C.PENSTOCK_TIMED_OUT:
		return context.DeadlineExceeded
	case C.PENSTOCK_TOO_COSTLY:
		return ErrTooCostly
	}
	return ErrStore
}

func errorOf(failure *C.penstock_error) error {
	return &libraryError{kindOf(failure.status), C.GoString(&failure.message[0])}
}

func statusError(status C.penstock_status) error {
	if status == C.PENSTOCK_OK {
		return nil
	}
	return &libraryError{kindOf(status), C.GoString(C.penstock_status_text(status))}
}

func checkTexts(texts ...string) error {
	for _, text := range texts {
		if strings.ContainsRune(text, 0) {
			return invalid("a limit, name, store or path cannot have a NUL in it")
		}
	}
	return nil
}

// cString gives nil for an empty text. Release the result with free.
func cString(text string) *C.char {
	if text == "" {
		return nil
	}
	return C.CString(text)
}

func free(text *C.char) { C.free(unsafe.Pointer(text)) }

// bytesOf needs a slice that is not empty.
func bytesOf(text []byte) *C.char { return (*C.char)(unsafe.Pointer(&text[0])) }

// A Decision describes a key after a call. A refusal is not an error.
type Decision struct {
	Allowed    bool
	Remaining  uint64
	RetryAfter time.Duration // until the same call passes; 0 if it is allowed
	ResetAfter time.Duration // until the key has its full capacity again
	Banned     bool
	Found      bool   // a reset or unban had an effect, or the lease was held
	Degraded   bool   // the store was failing, and its on_error decided
	Lease      uint64 // what a take got under a cap, or 0
	Time       time.Time
	Each       []Decision // for a group of several checks
}

func decisionOf(d *C.penstock_decision) Decision {
	return Decision{
		Allowed:    d.verdict == C.PENSTOCK_ALLOW,
		Remaining:  uint64(d.remaining),
		RetryAfter: time.Duration(d.retry_after_ns),
		ResetAfter: time.Duration(d.reset_ns),
		Banned:     d.flags&C.PENSTOCK_FLAG_BANNED != 0,
		Found:      d.flags&C.PENSTOCK_FLAG_FOUND != 0,
		Degraded:   d.flags&C.PENSTOCK_FLAG_DEGRADED != 0,
		Lease:      uint64(d.lease),
		Time:       time.Unix(0, int64(d.time_ns)),
	}
}

// uses counts the calls on a handle of the library, so that the last one after Close frees it.
type uses struct {
	count    atomic.Int64 // with closedBit
	free     func()
	freeOnce sync.Once
}

const closedBit = 1 << 62

func (u *uses) begin() bool {
	if u.count.Add(1) < closedBit {
		return true
	}
	u.end()
	return false
}

func (u *uses) end() {
	if u.count.Add(-1) == closedBit {
		u.freeOnce.Do(u.free)
	}
}

// close needs a use of its own. It reports whether this call was the one that closed the handle.
func (u *uses) close() bool {
	for count := u.count.Load(); count < closedBit; count = u.count.Load() {
		if u.count.CompareAndSwap(count, count|closedBit) {
			return true
		}
	}
	return false
}
