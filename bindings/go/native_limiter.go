//go:build cgo && linux && !386 && !arm

package penstock

/*
#include "bridge.h"

// cgo would allocate to check a pointer to the limiter.
static bool allow(uintptr_t limiter, _GoString_ key)
{
    return penstock_allow((penstock_limiter *)limiter, _GoStringPtr(key), _GoStringLen(key));
}

static penstock_decision decide(penstock_operation operation, penstock_check check, _GoString_ key)
{
    penstock_decision decision;
    check.key = _GoStringPtr(key);
    penstock_decide(operation, &check, 1, PENSTOCK_NOW, &decision, NULL);
    return decision;
}
*/
import "C"

import (
	"context"
	"time"
	"unsafe"
)

type nativeLimiter struct {
	handle *C.penstock_limiter
	store  *store // nil if it has its own
	remote bool
}

func openLimiter(limit string, s settings) (limiterHandle, error) {
	prepareLibrary()
	err := openWakeups()
	var shared *store
	if err == nil && s.store != "" {
		shared, err = openStore(s.store)
	}
	if err != nil {
		return nil, err
	}
	text, cOptions := C.CString(limit), C.penstock_options{name: cString(s.name)}
	defer free(text)
	defer free(cOptions.name)
	if shared != nil {
		cOptions.store = shared.handle
	}
	var failure C.penstock_error
	handle := C.penstock_open(text, &cOptions, &failure)
	if handle == nil {
		shared.release()
		return nil, errorOf(&failure)
	}
	return &nativeLimiter{handle, shared, bool(C.penstock_store_is_remote(C.penstock_get_store(handle)))}, nil
}

func (l *nativeLimiter) isRemote() bool { return l.remote }

func (l *nativeLimiter) allow(key string) bool {
	return bool(C.allow(C.uintptr_t(uintptr(unsafe.Pointer(l.handle))), key))
}

func (l *nativeLimiter) check(key string, cost, amount uint64) C.penstock_check {
	return C.penstock_check{
		limiter: l.handle, key_size: C.size_t(len(key)), cost: C.uint64_t(cost),
		taken_ns: C.int64_t(amount), ban_ns: C.int64_t(amount), lease: C.uint64_t(amount),
	}
}

func (l *nativeLimiter) decide(op operation, key string, cost, amount uint64) (Decision, error) {
	decision := C.decide(op.native(), l.check(key, cost, amount), key)
	return decisionOf(&decision), statusError(decision.status)
}

func checksOf(group Group, amount uint64) (first *C.penstock_check, keys *C.char) {
	checks := make([]C.penstock_check, len(group))
	var joined []byte
	for i, check := range group {
		checks[i] = check.Limiter.handle.(*nativeLimiter).check(check.Key, check.Cost, amount)
		joined = append(joined, check.Key...)
	}
	return &checks[0], bytesOf(append(joined, 0))
}

func (*nativeLimiter) decideGroup(ctx context.Context, op operation, group Group, amount uint64) (Decision, error) {
	checks, keys := checksOf(group, amount)
	var waiter *C.penstock_waiter
	token := newToken()
	status := C.bridge_start(operations[op], checks, C.size_t(len(group)), keys, C.int64_t(timeLeft(ctx)), token, &waiter)
	if status != C.PENSTOCK_OK {
		return Decision{}, statusError(status)
	}
	defer C.penstock_waiter_free(waiter)
	results := make([]C.penstock_decision, 1+len(group))
	err := complete(ctx, token, func() (bool, C.int) {
		status = C.penstock_waiter_step(waiter, &results[0], &results[1])
		return status != C.PENSTOCK_PENDING, C.penstock_waiter_timeout_ms(waiter)
	})
	if err == nil {
		err = statusError(status)
	}
	if err != nil {
		return Decision{}, err
	}
	return groupDecisionOf(results), nil
}

func (*nativeLimiter) postGroup(op operation, group Group, amount uint64) error {
	checks, keys := checksOf(group, amount)
	return statusError(C.bridge_post(op.native(), checks, C.size_t(len(group)), keys))
}

func (l *nativeLimiter) setLimit(limit string) error {
	var failure C.penstock_error
	text := C.CString(limit)
	defer free(text)
	if C.penstock_set_limit(l.handle, text, &failure) != C.PENSTOCK_OK {
		return errorOf(&failure)
	}
	return nil
}

func (l *nativeLimiter) clear() error { return statusError(C.penstock_clear(l.handle)) }

func (l *nativeLimiter) health() error {
	var problem C.penstock_error
	if C.penstock_store_health(C.penstock_get_store(l.handle), &problem) != C.PENSTOCK_OK {
		return errorOf(&problem)
	}
	return nil
}

func (l *nativeLimiter) lease() time.Duration {
	var limit C.penstock_limit
	C.penstock_get_limit(l.handle, &limit)
	if limit.algorithm != C.PENSTOCK_CONCURRENT {
		return 0
	}
	return time.Duration(limit.period_ns)
}

func (l *nativeLimiter) stop() { C.penstock_stop(l.handle) }

func (l *nativeLimiter) free() {
	C.penstock_close(l.handle)
	l.store.release()
}
