package penstock_test

import (
	"context"
	"os"
	"testing"
	"time"

	penstock "penstock/bindings/go"
)

const jobs = `
- {name: site, limit: 4/h}
- {name: jobs, key: 'var:user', limit: 10/h sliding-log, cost: 2, plan: 'var:plan', overrides: [{name: pro, limit: 100/h sliding-log}]}
- {name: pairs, key: ['var:user', 'var:team'], limit: 1/h}
- {name: exports, key: 'var:user', limit: [1 concurrent lease 900ms, 3/h]}`

func withJobsOnEachStore(t *testing.T, test func(t *testing.T, rules *penstock.Rules)) {
	for name, url := range map[string]string{"memory": "memory:", "redis": os.Getenv("TEST_IN_REDIS")} {
		if url != "" {
			rules := load(t, rulesFile(t, jobs), penstock.WithStore(url))
			fails(t, rules.Clear(), nil)
			t.Run(name, func(t *testing.T) { test(t, rules) })
		}
	}
}

func TestOperationsByRule(t *testing.T) {
	withJobsOnEachStore(t, func(t *testing.T, rules *penstock.Rules) {
		ann := penstock.ByRule("jobs", "ann")
		first := must(rules.Take(background, ann))
		equal(t, first.Remaining, 8)
		equal(t, must(rules.Charge(background, ann.Cost(0))).Remaining, 8)
		equal(t, must(rules.ChargeTake(background, first, ann.Cost(3))).Remaining, 5)
		equal(t, must(rules.Peek(background, ann.Cost(6))).Allowed, false)
		equal(t, must(rules.RefundTake(background, first, ann)).Remaining, 7)
		equal(t, must(rules.Refund(background, ann.Cost(1))).Remaining, 8)
		equal(t, must(rules.Ban(background, time.Hour, ann)).BannedFor.Round(time.Minute), time.Hour)
		equal(t, must(rules.Take(background, ann)).Banned, true)
		equal(t, must(rules.Unban(background, ann)).BannedFor, 0)
		equal(t, must(rules.Reset(background, ann)).Remaining, 10)

		equal(t, must(rules.Take(background, penstock.ByRule("jobs", "bob").Plan("pro"))).Remaining, 98)
		byVariables := penstock.ByRule("jobs").Variable("user", "bob").Variable("plan", "pro")
		both := must(rules.Take(background, byVariables, penstock.ByRule("pairs", "bob", "red")))
		equal(t, [2]uint64{both.Each[0].Remaining, both.Each[1].Remaining}, [2]uint64{96, 0})
		equal(t, must(rules.Take(background, ann, penstock.ByRule("pairs", "bob", "red"))).Allowed, false)
		equal(t, must(rules.Peek(background, ann)).Remaining, 10)

		must(rules.Take(background, penstock.ByRule("site").Address("192.0.2.1").Cost(3)))
		equal(t, passing(rules.Middleware(hello), "/"), 1)
	})
}

func TestAcquireKeepsASlotPastItsLease(t *testing.T) {
	withJobsOnEachStore(t, func(t *testing.T, rules *penstock.Rules) {
		ann := penstock.ByRule("exports", "ann")
		acquire := func(check penstock.RuleCheck, want bool) func() {
			t.Helper()
			decision, release, err := rules.Acquire(background, check)
			fails(t, err, nil)
			equal(t, decision.Allowed, want)
			return release
		}
		_, err := rules.Take(background, ann)
		fails(t, err, penstock.ErrInvalid)
		release := acquire(ann.Wait(time.Minute), true)
		acquire(ann.Wait(1200*time.Millisecond), false)()
		ctx, cancel := context.WithCancel(background)
		time.AfterFunc(20*time.Millisecond, cancel)
		_, _, err = rules.Acquire(ctx, ann.Wait(penstock.Never))
		fails(t, err, context.Canceled)
		time.AfterFunc(20*time.Millisecond, release)
		acquire(ann.Wait(time.Minute), true)()
		release()
		acquire(ann.Wait(time.Minute), true)()
		acquire(ann, false)
	})
}

func TestWrongChecksAreErrors(t *testing.T) {
	rules := load(t, rulesFile(t, jobs))
	errorOf := func(_ any, err error) error { return err }
	for cause, err := range map[string]error{
		"no rule":  errorOf(rules.Take(background, penstock.ByRule("job", "ann"))),
		"1 to 64":  errorOf(rules.Take(background)),
		"pairs":    errorOf(rules.Take(background, penstock.ByRule("pairs", make([]string, 100)...))),
		"override": errorOf(rules.Take(background, penstock.ByRule("jobs", "ann").Plan("gold"))),
		"duration": errorOf(rules.Ban(background, 0, penstock.ByRule("jobs", "ann"))),
	} {
		fails(t, err, penstock.ErrInvalid)
		contains(t, err.Error(), cause)
	}
	rules.Close()
	fails(t, errorOf(rules.Take(background, penstock.ByRule("jobs", "ann"))), penstock.ErrClosed)
}
