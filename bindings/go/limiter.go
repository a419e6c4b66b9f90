package penstock

import (
	"context"
	"runtime"
	"time"
)

// A Limiter applies one limit to each of any number of keys.
type Limiter struct {
	handle   limiterHandle
	isRemote bool
	uses     *uses
}

// Open makes a limiter for a limit such as "100/min burst 20".
func Open(limit string, options ...Option) (*Limiter, error) {
	s, err := settingsOf("Open", forLimiter, options)
	if err == nil {
		err = checkTexts(limit)
	}
	var handle limiterHandle = offLimiter{}
	if err == nil && !s.isOff {
		handle, err = openLimiter(limit, s)
	}
	if err != nil {
		return nil, err
	}
	l := &Limiter{handle, handle.isRemote(), &uses{free: handle.free}}
	runtime.SetFinalizer(l, (*Limiter).Close)
	return l, nil
}

func (l *Limiter) begin() bool { return l != nil && l.uses != nil && l.uses.begin() }

// Close ends the limiter's waits with ErrClosed. Its counts stay in the store. Release your holds
// first, or their slots stay full until their leases expire.
func (l *Limiter) Close() error {
	if l.begin() {
		l.uses.close()
		l.handle.stop()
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
	return l.handle.allow(key)
}

func (l *Limiter) decide(ctx context.Context, op operation, key string, cost, amount uint64) (Decision, error) {
	if !l.begin() {
		return Decision{}, ErrClosed
	}
	defer l.uses.end()
	if l.isRemote || ctx.Err() != nil {
		return Group{{l, key, cost}}.decide(ctx, op, amount)
	}
	return l.handle.decide(op, key, cost, amount)
}

// Take decides, and spends the cost if it is allowed.
func (l *Limiter) Take(ctx context.Context, key string, cost uint64) (Decision, error) {
	return l.decide(ctx, opTake, key, cost, 0)
}

// Peek decides as Take would, and spends nothing.
func (l *Limiter) Peek(ctx context.Context, key string, cost uint64) (Decision, error) {
	return l.decide(ctx, opPeek, key, cost, 0)
}

// Charge spends the cost, even if that puts the key in debt.
func (l *Limiter) Charge(ctx context.Context, key string, cost uint64) (Decision, error) {
	return l.decide(ctx, opCharge, key, cost, 0)
}

// Refund gives back the most recent usage.
func (l *Limiter) Refund(ctx context.Context, key string, cost uint64) (Decision, error) {
	return l.decide(ctx, opRefund, key, cost, 0)
}

// RefundTake gives back what still counts of an earlier take.
func (l *Limiter) RefundTake(ctx context.Context, key string, cost uint64, taken Decision) (Decision, error) {
	return l.decide(ctx, opRefundTake, key, cost, uint64(taken.Time.UnixNano()))
}

// Ban refuses the key for a time. It never shortens a ban.
func (l *Limiter) Ban(ctx context.Context, key string, length time.Duration) (Decision, error) {
	return l.decide(ctx, opBan, key, 0, uint64(length))
}

// Unban lifts the key's ban, and keeps its usage.
func (l *Limiter) Unban(ctx context.Context, key string) (Decision, error) {
	return l.decide(ctx, opUnban, key, 0, 0)
}

// Reset forgets the key's usage and its ban.
func (l *Limiter) Reset(ctx context.Context, key string) (Decision, error) {
	return l.decide(ctx, opReset, key, 0, 0)
}

// Renew extends a lease that Take got under a cap. It reports false if the lease has expired.
func (l *Limiter) Renew(ctx context.Context, key string, lease uint64) (bool, error) {
	decision, err := l.decide(ctx, opRenew, key, 0, lease)
	return decision.Found, err
}

// Release frees the slot of a lease, and reports whether it was still held.
func (l *Limiter) Release(ctx context.Context, key string, lease uint64) (bool, error) {
	decision, err := l.decide(ctx, opRelease, key, 0, lease)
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
	return l.handle.setLimit(limit)
}

// Clear forgets all the keys and their bans, in every process that shares them. It is for tests.
func (l *Limiter) Clear() error {
	if !l.begin() {
		return ErrClosed
	}
	defer l.uses.end()
	return l.handle.clear()
}

// Health returns the first problem that keeps the store's decisions from being exact, or nil.
func (l *Limiter) Health() error {
	if !l.begin() {
		return ErrClosed
	}
	defer l.uses.end()
	return l.handle.health()
}

// lease is how long a lease lasts, or 0 if the limit is no cap.
func (l *Limiter) lease() time.Duration {
	if !l.begin() {
		return 0
	}
	defer l.uses.end()
	return l.handle.lease()
}
