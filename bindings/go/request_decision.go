package penstock

import (
	"context"
	"sort"
	"strconv"
	"strings"
)

// A RuleDecision is what one rule has found out about a request.
type RuleDecision struct {
	// Plan is the plan whose limits applied, or "" if it has no name.
	Plan string
	// Limited is false if there is no limit, or if the store gave no figure.
	Limited bool
	// Remaining is the least that any of the limits has left after this request.
	Remaining float64
	// Currency is that of Remaining, or "" if the limit is not one of money.
	Currency string
}

// A RequestDecision tells a handler its customer, the plan and what is left. The plan, and what is
// left, are those of the first rule that has one. Rules that count by customer come first.
type RequestDecision struct {
	RuleDecision
	// Customer is the row of the customers file, without its key. It is nil if the request has no
	// known key.
	Customer map[string]string
	// Rules has the enforced rules that applied, by name.
	Rules map[string]RuleDecision
}

// FromContext gives the decision on the request whose context this is. It reports false if no
// Middleware has decided that request. It also works in a RefusalHandler, and after the handler has
// returned.
func FromContext(ctx context.Context) (RequestDecision, bool) {
	var parts []RequestDecision
	for p, _ := ctx.Value(passKey{}).(*pass); p != nil; p = p.outer {
		p.lock.Lock()
		p.keepDecision()
		parts = append([]RequestDecision{parseDecision(p.decision)}, parts...)
		p.lock.Unlock()
	}
	if parts == nil {
		return RequestDecision{}, false
	}
	sort.SliceStable(parts, func(a, b int) bool { return parts[a].Customer != nil && parts[b].Customer == nil })
	all := parts[0]
	for _, part := range parts[1:] {
		if all.Plan == "" {
			all.Plan = part.Plan
		}
		if !all.Limited {
			all.Limited, all.Remaining, all.Currency = part.Limited, part.Remaining, part.Currency
		}
		for name, rule := range part.Rules {
			if _, isTaken := all.Rules[name]; !isTaken {
				all.Rules[name] = rule
			}
		}
	}
	return all, true
}

// keepDecision needs the lock.
func (p *pass) keepDecision() {
	if p.decision == nil {
		p.decision = p.transaction.decision()
	}
}

// parseDecision reads what bridge_decision has written.
func parseDecision(written []byte) RequestDecision {
	decision := RequestDecision{Rules: map[string]RuleDecision{}}
	texts := strings.Split(string(written), "\x00")
	for ; len(texts) > 4 && texts[0] != ""; texts = texts[4:] {
		remaining, err := strconv.ParseFloat(texts[2], 64)
		rule := RuleDecision{texts[1], err == nil, remaining, texts[3]}
		if texts[0] == "*" {
			decision.RuleDecision = rule
		} else {
			decision.Rules[texts[0]] = rule
		}
	}
	if len(texts) > 1 {
		decision.Customer = map[string]string{}
		for texts = texts[1:]; len(texts) > 2; texts = texts[2:] {
			decision.Customer[texts[0]] = texts[1]
		}
	}
	return decision
}
