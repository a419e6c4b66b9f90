package penstock

import (
	"context"
	"math"
	"net/http"
	"time"
)

// These stand in for the library while limiting is off, and allow everything.
type (
	offLimiter struct{}
	offRules   struct{}
	// noTransaction also takes the place of one that has finished.
	noTransaction struct{}
)

func allowAll(checks int) Decision {
	decision := Decision{Allowed: true, Remaining: math.MaxUint64, Time: time.Now()}
	for i := 0; checks > 1 && i < checks; i++ {
		decision.Each = append(decision.Each, allowAll(1))
	}
	return decision
}

func (offLimiter) decide(op operation, _ string, _, _ uint64) (Decision, error) {
	decision := allowAll(1)
	decision.Found = op == opRenew || op == opRelease // Work must not stop for a lost lease.
	return decision, nil
}

func (offLimiter) decideGroup(_ context.Context, _ operation, group Group, _ uint64) (Decision, error) {
	return allowAll(len(group)), nil
}

func (offLimiter) isRemote() bool                           { return false }
func (offLimiter) allow(string) bool                        { return true }
func (offLimiter) postGroup(operation, Group, uint64) error { return nil }
func (offLimiter) setLimit(string) error                    { return nil }
func (offLimiter) clear() error                             { return nil }
func (offLimiter) health() error                            { return nil }
func (offLimiter) lease() time.Duration                     { return 0 }
func (offLimiter) stop()                                    {}
func (offLimiter) free()                                    {}

func (offRules) decideChecks(_ context.Context, _ operation, checks []RuleCheck, _ int64) (Decision, transaction, error) {
	return allowAll(len(checks)), noTransaction{}, nil
}

func (offRules) start(*requestParts, []transaction) transaction { return noTransaction{} }
func (offRules) addRoute(routeRule, int) (uint64, error)        { return 0, nil }
func (offRules) tick() time.Duration                            { return Never }
func (offRules) reloadIfChanged()                               {}
func (offRules) reload() error                                  { return nil }
func (offRules) clear() error                                   { return nil }
func (offRules) metrics() string                                { return "" }
func (offRules) free()                                          {}

func (noTransaction) await(context.Context) (answer, error) {
	return answer{Refusal: Refusal{Status: http.StatusOK}}, nil
}

func (noTransaction) addBody([]byte) bool                        { return true }
func (noTransaction) endBody(*requestParts, []transaction)       {}
func (noTransaction) passResponse(piece []byte, _ bool) []byte   { return piece }
func (noTransaction) reportStatus(int)                           {}
func (noTransaction) reportUpload(bool)                          {}
func (noTransaction) undo()                                      {}
func (noTransaction) decision() []byte                           { return nil }
func (noTransaction) finish(int, http.Header, map[string]string) {}
