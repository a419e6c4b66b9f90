//go:build cgo && linux && !386 && !arm

package penstock

// #include <stdlib.h>
// #include "bridge.h"
import "C"

import (
	"context"
	"net/http"
	"time"
	"unsafe"
)

var operations = [...]C.int{
	opTake:       C.PENSTOCK_TAKE,
	opPeek:       C.PENSTOCK_PEEK,
	opCharge:     C.PENSTOCK_CHARGE,
	opRefund:     C.PENSTOCK_REFUND,
	opRefundTake: C.PENSTOCK_REFUND_TAKE,
	opBan:        C.PENSTOCK_BAN,
	opUnban:      C.PENSTOCK_UNBAN,
	opReset:      C.PENSTOCK_RESET,
	opRenew:      C.PENSTOCK_RENEW,
	opRelease:    C.PENSTOCK_RELEASE,
	opWait:       C.BRIDGE_WAIT,
	opChargeTake: C.PENSTOCK_CHARGE,
}

func (op operation) native() C.penstock_operation { return C.penstock_operation(operations[op]) }

func timeLeft(ctx context.Context) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return time.Until(deadline)
	}
	return Never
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

func decisionOf(d *C.penstock_decision) Decision {
	return Decision{
		Allowed:    d.verdict == C.PENSTOCK_ALLOW,
		Remaining:  uint64(d.remaining),
		RetryAfter: time.Duration(d.retry_after_ns),
		ResetAfter: time.Duration(d.reset_ns),
		Banned:     d.flags&C.PENSTOCK_FLAG_BANNED != 0,
		BannedFor:  time.Duration(d.banned_ns),
		Found:      d.flags&C.PENSTOCK_FLAG_FOUND != 0,
		Degraded:   d.flags&C.PENSTOCK_FLAG_DEGRADED != 0,
		Lease:      uint64(d.lease),
		Time:       time.Unix(0, int64(d.time_ns)),
	}
}

// groupDecisionOf reads a group's decision, which those of its checks follow.
func groupDecisionOf(results []C.penstock_decision) Decision {
	decision := decisionOf(&results[0])
	for i := 1; len(results) > 2 && i < len(results); i++ {
		decision.Each = append(decision.Each, decisionOf(&results[i]))
	}
	return decision
}

// texts are joined for a call into the library.
type texts struct {
	bytes []byte
	sizes []C.size_t
}

func (t *texts) add(each ...string) {
	for _, text := range each {
		t.bytes, t.sizes = append(t.bytes, text...), append(t.sizes, C.size_t(len(text)))
	}
}

// addFields also ends the texts, so that they are never empty.
func (t *texts) addFields(header http.Header, variables map[string]string) (headerCount, variableCount C.size_t) {
	for name, values := range header {
		for _, value := range values {
			t.add(name, value)
			headerCount++
		}
	}
	for name, value := range variables {
		t.add(name, value)
	}
	t.add("\x00")
	return headerCount, C.size_t(len(variables))
}

func stringOf(text C.penstock_text) string { return C.GoStringN(text.bytes, C.int(text.size)) }
