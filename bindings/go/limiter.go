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
	"log"
	"net/http"
	"runtime"
	"time"
	"unsafe"
)

// An Option is for Open or LoadRules. Each of them refuses an option that only the other can use.
type Option func(*settings)

type settings struct {
	store, name string
	logger      *log.Logger
	logRefusals bool
	variables   func(*http.Request) map[string]string
}

func settingsOf(options []Option) settings {
	s := settings{logger: log.Default()}
	for _, option := range options {
		option(&s)
	}
	return s
}

// WithStore says where the counts are kept: "memory:", "file:PATH" or a Redis URL. Without it, a
// limiter's counts are its own, and rules use the store that their file names.
func WithStore(url string) Option { return func(s *settings) { s.store = url } }

// WithName gives a limiter's counts a name. Limiters share their counts if they have the same store
// and name, in any process or language. The default is the limit's canonical text.
func WithName(name string) Option { return func(s *settings) { s.name = name } }

// A Limiter applies one limit to each of any number of keys.
type Limiter struct {
	handle   *C.penstock_limiter
	isRemote bool
	uses     *uses
}

// Open makes a limiter for a limit such as "100/min burst 20".
func Open(limit string, options ...Option) (*Limiter, error) {
	s := settingsOf(options)
	if s.logRefusals || s.variables != nil {
		return nil, invalid("WithLogger and WithVariables are options of LoadRules, not of Open")
	}
	err := checkTexts(limit, s.name, s.store)
	if err == nil {
		err = openWakeups()
	}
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
	l := &Limiter{handle, bool(C.penstock_store_is_remote(C.penstock_get_store(handle))), &uses{}}
	l.uses.free = func() {
		C.penstock_close(handle)
		shared.release()
	}
	runtime.SetFinalizer(l, (*Limiter).Close)
	return l, nil
}

func (l *Limiter) begin() bool { return l != nil && l.uses != nil && l.uses.begin() }

// Close ends the limiter's waits with ErrClosed. Its counts stay in the store. Release your holds
// first, or their slots stay full until their leases expire.
func (l *Limiter) Close() error {
	if l.begin() {
		l.uses.close()
		C.penstock_stop(l.handle)
		l.uses.end()
	}
	return nil
}

// Allow takes a cost of 1, and reports whether that was allowed. It is also false after an error,
// and under a cap, for which there is Hold.
func (l *Limiter) Allow(key string) bool {
	if !l.begin() {
		return false
	}
	defer l.uses.end()
	if l.isRemote && l.lease() == 0 {
		decision, _ := l.Take(context.Background(), key, 1)
		return decision.Allowed
	}
	return bool(C.allow(C.uintptr_t(uintptr(unsafe.Pointer(l.handle))), key))
}

func (l *Limiter) decide(ctx context.Context, operation C.penstock_operation, key string, cost, amount uint64) (Decision, error) {
	if !l.begin() {
		return Decision{}, ErrClosed
	}
	defer l.uses.end()
	check := Check{l, key, cost}
	if l.isRemote || ctx.Err() != nil {
		return Group{check}.decide(ctx, C.int(operation), amount)
	}
	decision := C.decide(operation, check.with(amount), key)
	return decisionOf(&decision), statusError(decision.status)
}

// Take decides, and spends the cost if it is allowed.
func (l *Limiter) Take(ctx context.Context, key string, cost uint64) (Decision, error) {
	return l.decide(ctx, C.PENSTOCK_TAKE, key, cost, 0)
}

// Peek decides as Take would, and spends nothing.
func (l *Limiter) Peek(ctx context.Context, key string, cost uint64) (Decision, error) {
	return l.decide(ctx, C.PENSTOCK_PEEK, key, cost, 0)
}

// Charge spends the cost, even if that puts the key in debt.
func (l *Limiter) Charge(ctx context.Context, key string, cost uint64) (Decision, error) {
	return l.decide(ctx, C.PENSTOCK_CHARGE, key, cost, 0)
}

// Refund gives back the most recent usage.
func (l *Limiter) Refund(ctx context.Context, key string, cost uint64) (Decision, error) {
	return l.decide(ctx, C.PENSTOCK_REFUND, key, cost, 0)
}

// RefundTake gives back what still counts of an earlier take.
func (l *Limiter) RefundTake(ctx context.Context, key string, cost uint64, taken Decision) (Decision, error) {
	return l.decide(ctx, C.PENSTOCK_REFUND_TAKE, key, cost, uint64(taken.Time.UnixNano()))
}

// Ban refuses the key for a time. It never shortens a ban.
func (l *Limiter) Ban(ctx context.Context, key string, length time.Duration) (Decision, error) {
	return l.decide(ctx, C.PENSTOCK_BAN, key, 0, uint64(length))
}

// Unban lifts the key's ban, and keeps its usage.
func (l *Limiter) Unban(ctx context.Context, key string) (Decision, error) {
	return l.decide(ctx, C.PENSTOCK_UNBAN, key, 0, 0)
}

// Reset forgets the key's usage and its ban.
func (l *Limiter) Reset(ctx context.Context, key string) (Decision, error) {
	return l.decide(ctx, C.PENSTOCK_RESET, key, 0, 0)
}

// Renew extends a lease that Take got under a cap. It reports false if the lease has expired.
func (l *Limiter) Renew(ctx context.Context, key string, lease uint64) (bool, error) {
	decision, err := l.decide(ctx, C.PENSTOCK_RENEW, key, 0, lease)
	return decision.Found, err
}

// Release frees the slot of a lease, and reports whether it was still held.
func (l *Limiter) Release(ctx context.Context, key string, lease uint64) (bool, error) {
	decision, err := l.decide(ctx, C.PENSTOCK_RELEASE, key, 0, lease)
	return decision.Found, err
}

// Wait blocks until a take of 1 passes. It returns context.DeadlineExceeded as soon as that cannot
// happen before the context's deadline. A wait that fails has spent nothing.
func (l *Limiter) Wait(ctx context.Context, key string) error { return l.WaitN(ctx, key, 1) }

// WaitN is Wait for any cost.
func (l *Limiter) WaitN(ctx context.Context, key string, cost uint64) error {
	if l.lease() != 0 {
		return invalid("Wait cannot release a cap's slot; use Hold")
	}
	_, err := Group{{l, key, cost}}.Wait(ctx)
	return err
}

// Hold waits for a slot under a cap such as "3 concurrent", and keeps it until you call release.
func (l *Limiter) Hold(ctx context.Context, key string) (release func(), err error) {
	return Group{{l, key, 1}}.Hold(ctx)
}

// SetLimit changes the limit. Usage stays unless the algorithm or the period changes.
func (l *Limiter) SetLimit(limit string) error {
	if err := checkTexts(limit); err != nil {
		return err
	}
	if !l.begin() {
		return ErrClosed
	}
	defer l.uses.end()
	var failure C.penstock_error
	text := C.CString(limit)
	defer free(text)
	if C.penstock_set_limit(l.handle, text, &failure) != C.PENSTOCK_OK {
		return errorOf(&failure)
	}
	return nil
}

// Health returns the first problem that keeps the store's decisions from being exact, or nil.
func (l *Limiter) Health() error {
	if !l.begin() {
		return ErrClosed
	}
	defer l.uses.end()
	var problem C.penstock_error
	if C.penstock_store_health(C.penstock_get_store(l.handle), &problem) != C.PENSTOCK_OK {
		return errorOf(&problem)
	}
	return nil
}

// lease is how long a lease lasts, or 0 if the limit is no cap.
func (l *Limiter) lease() time.Duration {
	if !l.begin() {
		return 0
	}
	defer l.uses.end()
	var limit C.penstock_limit
	C.penstock_get_limit(l.handle, &limit)
	if limit.algorithm != C.PENSTOCK_CONCURRENT {
		return 0
	}
	return time.Duration(limit.period_ns)
}
