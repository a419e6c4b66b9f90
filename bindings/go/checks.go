package penstock

import (
	"context"
	"sync"
	"time"
)

// A RuleCheck is one key of one rule, for work that is no HTTP request. The key has the counts, the
// plan and the cost that a request would, and the rule's match plays no part. ByRule makes one, and
// each method returns a changed copy.
type RuleCheck struct {
	rule                         string
	key, variables               []string // the latter has names and values
	address, plan                string
	cost                         uint64
	wait                         time.Duration
	hasAddress, hasPlan, hasCost bool
}

// ByRule names a rule, and gives a text for each part of its key.
func ByRule(rule string, key ...string) RuleCheck { return RuleCheck{rule: rule, key: key} }

// Cost replaces the rule's cost. Under a limit of money, it is in millionths of the currency.
func (c RuleCheck) Cost(cost uint64) RuleCheck {
	c.cost, c.hasCost = cost, true
	return c
}

// Address takes the place of a key, for a client that the rule counts by its IP address.
func (c RuleCheck) Address(address string) RuleCheck {
	c.address, c.hasAddress = address, true
	return c
}

// Plan replaces the key's own plan. "" stands for the rule's own limits.
func (c RuleCheck) Plan(plan string) RuleCheck {
	c.plan, c.hasPlan = plan, true
	return c
}

// Variable gives a var:NAME its value.
func (c RuleCheck) Variable(name, value string) RuleCheck {
	c.variables = append([]string{name, value}, c.variables...)
	return c
}

// Wait lets a take wait for up to that long instead of being refused, but not past its context's
// deadline. The rule's own wait does not apply.
func (c RuleCheck) Wait(wait time.Duration) RuleCheck {
	c.wait = wait
	return c
}

// startChecks keeps the rules open until endChecks, unless there is an error.
func (r *Rules) startChecks(ctx context.Context, op operation, checks []RuleCheck, amount int64) (Decision, transaction, error) {
	if err := ctx.Err(); err != nil {
		return Decision{}, nil, err
	}
	if len(checks) == 0 || len(checks) > groupMax {
		return Decision{}, nil, invalid("give 1 to %d checks", groupMax)
	}
	if !r.begin() {
		return Decision{}, nil, ErrClosed
	}
	decision, t, err := r.handle.decideChecks(ctx, op, checks, amount)
	if err != nil {
		r.uses.end()
	}
	return decision, t, err
}

func (r *Rules) endChecks(t transaction) {
	t.finish(0, nil, nil)
	r.uses.end()
}

func (r *Rules) decide(ctx context.Context, op operation, checks []RuleCheck, amount int64) (Decision, error) {
	decision, t, err := r.startChecks(ctx, op, checks, amount)
	if err != nil {
		return Decision{}, err
	}
	defer r.endChecks(t)
	if op == opTake && decision.Lease != 0 {
		t.undo()
		return Decision{}, invalid("Take cannot keep a cap's slot; use Acquire")
	}
	return decision, nil
}

// Take decides up to 64 checks, and spends their costs if all of them allow it. For a rule with a
// cap there is Acquire.
func (r *Rules) Take(ctx context.Context, checks ...RuleCheck) (Decision, error) {
	return r.decide(ctx, opTake, checks, 0)
}

// Acquire is Take for rules that may have a cap, such as "3 concurrent". It renews their leases
// until you call release, which is never nil, and does nothing after a refusal or an error.
func (r *Rules) Acquire(ctx context.Context, checks ...RuleCheck) (decision Decision, release func(), err error) {
	decision, t, err := r.startChecks(ctx, opTake, checks, 0)
	if err != nil {
		return Decision{}, func() {}, err
	}
	var once sync.Once
	release = func() { once.Do(func() { r.endChecks(t) }) }
	if !decision.Allowed {
		release()
	}
	return decision, release, nil
}

// Peek decides as Take would, and spends nothing.
func (r *Rules) Peek(ctx context.Context, checks ...RuleCheck) (Decision, error) {
	return r.decide(ctx, opPeek, checks, 0)
}

// Charge spends the costs, even if that puts keys in debt.
func (r *Rules) Charge(ctx context.Context, checks ...RuleCheck) (Decision, error) {
	return r.decide(ctx, opCharge, checks, 0)
}

// ChargeTake adds to the cost of an earlier take, in the window in which that was counted.
func (r *Rules) ChargeTake(ctx context.Context, taken Decision, checks ...RuleCheck) (Decision, error) {
	return r.decide(ctx, opChargeTake, checks, taken.Time.UnixNano())
}

// Refund gives back the most recent usage.
func (r *Rules) Refund(ctx context.Context, checks ...RuleCheck) (Decision, error) {
	return r.decide(ctx, opRefund, checks, 0)
}

// RefundTake gives back what still counts of an earlier take.
func (r *Rules) RefundTake(ctx context.Context, taken Decision, checks ...RuleCheck) (Decision, error) {
	return r.decide(ctx, opRefundTake, checks, taken.Time.UnixNano())
}

// Ban refuses the keys for a time. It never shortens a ban.
func (r *Rules) Ban(ctx context.Context, length time.Duration, checks ...RuleCheck) (Decision, error) {
	return r.decide(ctx, opBan, checks, int64(length))
}

// Unban lifts the keys' bans, and keeps their usage.
func (r *Rules) Unban(ctx context.Context, checks ...RuleCheck) (Decision, error) {
	return r.decide(ctx, opUnban, checks, 0)
}

// Reset forgets the keys' usage and their bans.
func (r *Rules) Reset(ctx context.Context, checks ...RuleCheck) (Decision, error) {
	return r.decide(ctx, opReset, checks, 0)
}
