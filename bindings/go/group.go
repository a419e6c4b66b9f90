package penstock

// #include "bridge.h"
import "C"

import (
	"context"
	"sync"
	"time"
)

// A Check is one limiter's part in a Group. One request has a Cost of 1.
type Check struct {
	Limiter *Limiter
	Key     string
	Cost    uint64
}

// The amount is what an operation needs besides: a take's time, a ban's length or a lease.
func (c Check) with(amount uint64) C.penstock_check {
	return C.penstock_check{
		limiter: c.Limiter.handle, key_size: C.size_t(len(c.Key)), cost: C.uint64_t(c.Cost),
		taken_ns: C.int64_t(amount), ban_ns: C.int64_t(amount), lease: C.uint64_t(amount),
	}
}

// A Group has up to 64 checks on one store. A take spends only if every check allows it.
type Group []Check

// call keeps the limiters open while it runs use.
func (g Group) call(amount uint64, use func(checks *C.penstock_check, keys *C.char) error) error {
	if len(g) == 0 || len(g) > C.PENSTOCK_GROUP_MAX {
		return invalid("a group has 1 to %d checks", C.PENSTOCK_GROUP_MAX)
	}
	checks := make([]C.penstock_check, len(g))
	var keys []byte
	for i, check := range g {
		if !check.Limiter.begin() {
			return ErrClosed
		}
		defer check.Limiter.uses.end()
		checks[i], keys = check.with(amount), append(keys, check.Key...)
	}
	return use(&checks[0], bytesOf(append(keys, 0)))
}

func (g Group) decide(ctx context.Context, operation C.int, amount uint64) (Decision, error) {
	if err := ctx.Err(); err != nil {
		return Decision{}, err
	}
	timeout := Never
	if deadline, ok := ctx.Deadline(); ok {
		timeout = time.Until(deadline)
	}
	results := make([]C.penstock_decision, 1+len(g))
	err := g.call(amount, func(checks *C.penstock_check, keys *C.char) error {
		var waiter *C.penstock_waiter
		token := newToken()
		status := C.bridge_start(operation, checks, C.size_t(len(g)), keys, C.int64_t(timeout), token, &waiter)
		if status != C.PENSTOCK_OK {
			return statusError(status)
		}
		defer C.penstock_waiter_free(waiter)
		if err := complete(ctx, token, func() (bool, C.int) {
			status = C.penstock_waiter_step(waiter, &results[0], &results[1])
			return status != C.PENSTOCK_PENDING, C.penstock_waiter_timeout_ms(waiter)
		}); err != nil {
			return err
		}
		return statusError(status)
	})
	if err != nil {
		return Decision{}, err
	}
	decision := decisionOf(&results[0])
	for i := 0; len(g) > 1 && i < len(g); i++ {
		decision.Each = append(decision.Each, decisionOf(&results[1+i]))
	}
	return decision, nil
}

// post never waits for the network. If it fails, a lease just expires.
func (g Group) post(operation C.penstock_operation, amount uint64) {
	_ = g.call(amount, func(checks *C.penstock_check, keys *C.char) error {
		return statusError(C.bridge_post(operation, checks, C.size_t(len(g)), keys))
	})
}

// Take decides, and spends the costs if every check allows it.
func (g Group) Take(ctx context.Context) (Decision, error) { return g.decide(ctx, C.PENSTOCK_TAKE, 0) }

// Peek decides as Take would, and spends nothing.
func (g Group) Peek(ctx context.Context) (Decision, error) { return g.decide(ctx, C.PENSTOCK_PEEK, 0) }

// Charge spends the costs, even if that puts keys in debt.
func (g Group) Charge(ctx context.Context) (Decision, error) {
	return g.decide(ctx, C.PENSTOCK_CHARGE, 0)
}

// Refund gives back the most recent usage.
func (g Group) Refund(ctx context.Context) (Decision, error) {
	return g.decide(ctx, C.PENSTOCK_REFUND, 0)
}

// Wait blocks until a take passes, as Limiter.Wait does.
func (g Group) Wait(ctx context.Context) (Decision, error) { return g.decide(ctx, C.BRIDGE_WAIT, 0) }

// Hold waits, and keeps the slots of the group's caps until you call release.
func (g Group) Hold(ctx context.Context) (release func(), err error) {
	taken, err := g.Wait(ctx)
	if err != nil || taken.Lease == 0 {
		return func() {}, err
	}
	held, interval := append(Group(nil), g...), Never
	for _, check := range held {
		if third := check.Limiter.lease() / 3; third > 0 && third < interval {
			interval = third
		}
	}
	var lock sync.Mutex
	var timer *time.Timer
	lock.Lock()
	defer lock.Unlock()
	timer = time.AfterFunc(interval, func() {
		lock.Lock()
		defer lock.Unlock()
		if timer != nil {
			held.post(C.PENSTOCK_RENEW, taken.Lease)
			timer.Reset(interval)
		}
	})
	return func() {
		lock.Lock()
		defer lock.Unlock()
		if timer != nil {
			timer.Stop()
			timer = nil
			held.post(C.PENSTOCK_RELEASE, taken.Lease)
		}
	}, nil
}
