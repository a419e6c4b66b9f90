package penstock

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

const groupMax = 64

// A Group has up to 64 checks on one store. A take spends only if every check allows it.
type Group []Check

// call keeps the limiters open while it runs use.
func (g Group) call(use func(limiterHandle) error) error {
	if len(g) == 0 || len(g) > groupMax {
		return invalid("a group has 1 to %d checks", groupMax)
	}
	for _, check := range g {
		if !check.Limiter.begin() {
			return ErrClosed
		}
		defer check.Limiter.uses.end()
		if (check.Limiter.handle == offLimiter{}) != (g[0].Limiter.handle == offLimiter{}) {
			return invalid("a group's limiters must be all enabled, or all off")
		}
	}
	return use(g[0].Limiter.handle)
}

func (g Group) decide(ctx context.Context, op operation, amount uint64) (decision Decision, err error) {
	if err := ctx.Err(); err != nil {
		return Decision{}, err
	}
	err = g.call(func(handle limiterHandle) (err error) {
		decision, err = handle.decideGroup(ctx, op, g, amount)
		return err
	})
	return decision, err
}

// post never waits for the network. If it fails, a lease just expires.
func (g Group) post(op operation, amount uint64) {
	_ = g.call(func(handle limiterHandle) error { return handle.postGroup(op, g, amount) })
}

// Take decides, and spends the costs if every check allows it.
func (g Group) Take(ctx context.Context) (Decision, error) { return g.decide(ctx, opTake, 0) }

// Peek decides as Take would, and spends nothing.
func (g Group) Peek(ctx context.Context) (Decision, error) { return g.decide(ctx, opPeek, 0) }

// Charge spends the costs, even if that puts keys in debt.
func (g Group) Charge(ctx context.Context) (Decision, error) {
	return g.decide(ctx, opCharge, 0)
}

// Refund gives back the most recent usage.
func (g Group) Refund(ctx context.Context) (Decision, error) {
	return g.decide(ctx, opRefund, 0)
}

// Wait blocks until a take passes, as Limiter.Wait does.
func (g Group) Wait(ctx context.Context) (Decision, error) { return g.decide(ctx, opWait, 0) }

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
			held.post(opRenew, taken.Lease)
			timer.Reset(interval)
		}
	})
	return func() {
		lock.Lock()
		defer lock.Unlock()
		if timer != nil {
			timer.Stop()
			timer = nil
			held.post(opRelease, taken.Lease)
		}
	}, nil
}
