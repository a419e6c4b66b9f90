package penstock

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// These interfaces are all that the package needs of the C library. The files native*.go implement
// them with cgo, and off.go without limiting. So the rest builds on any system.

type operation int

const (
	opTake operation = iota
	opPeek
	opCharge
	opRefund
	opRefundTake
	opBan
	opUnban
	opReset
	opRenew
	opRelease
	opWait       // only for limiters
	opChargeTake // only for rules
)

// An amount is what an operation needs besides its cost: a take's time, a ban's length or a lease.
type limiterHandle interface {
	isRemote() bool
	allow(key string) bool
	decide(op operation, key string, cost, amount uint64) (Decision, error)
	// The group's limiters are open, and the first has this handle.
	decideGroup(ctx context.Context, op operation, group Group, amount uint64) (Decision, error)
	postGroup(op operation, group Group, amount uint64) error
	setLimit(limit string) error
	clear() error
	health() error
	lease() time.Duration
	stop()
	free()
}

type rulesHandle interface {
	start(request *requestParts, earlier []transaction) transaction
	// Unless there is an error, the caller finishes the transaction.
	decideChecks(ctx context.Context, op operation, checks []RuleCheck, amount int64) (Decision, transaction, error)
	addRoute(rule routeRule, ordinal int) (number uint64, err error)
	tick() time.Duration
	reloadIfChanged()
	reload() error
	clear() error
	metrics() string
	free()
}

type transaction interface {
	await(ctx context.Context) (answer, error)
	addBody(piece []byte) bool
	endBody(request *requestParts, earlier []transaction)
	passResponse(piece []byte, isLast bool) []byte
	reportStatus(status int)
	reportUpload(isUnderWay bool)
	undo()
	decision() []byte // as bridge_decision writes it
	// A status of 0 means that there was no response.
	finish(status int, header http.Header, variables map[string]string)
}

type requestParts struct {
	method, host, target, peer string
	header                     http.Header
	variables                  map[string]string
	route                      uint64 // or 0 for the file's rules
	key                        []string
}

type headerField struct{ name, value string }

// An answer is a copy of a penstock_answer.
type answer struct {
	Refusal
	headers                    []headerField
	isShed, isAuto, isMeasured bool
	editOffset, editSize       int64
	editText                   string
}

// uses counts the calls on a handle, so that the last one after Close frees it.
type uses struct {
	count    atomic.Int64 // with closedBit
	free     func()
	freeOnce sync.Once
}

const closedBit = 1 << 62

func (u *uses) begin() bool {
	if u.count.Add(1) < closedBit {
		return true
	}
	u.end()
	return false
}

func (u *uses) end() {
	if u.count.Add(-1) == closedBit {
		u.freeOnce.Do(u.free)
	}
}

// close needs a use of its own. It reports whether this call was the one that closed the handle.
func (u *uses) close() bool {
	for count := u.count.Load(); count < closedBit; count = u.count.Load() {
		if u.count.CompareAndSwap(count, count|closedBit) {
			return true
		}
	}
	return false
}
