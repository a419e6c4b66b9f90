//go:build cgo && linux && !386 && !arm

package penstock

// #include "bridge.h"
import "C"

import (
	"context"
	"net/http"
	"runtime/cgo"
	"time"
	"unsafe"
)

type nativeRules struct {
	handle   *C.penstock_rules
	settings cgo.Handle
}

//export penstockLog
func penstockLog(settingsHandle C.uintptr_t, level C.int, line *C.char) {
	s := cgo.Handle(settingsHandle).Value().(settings)
	if s.logger != nil && (s.logRefusals || level != C.PENSTOCK_LOG_REFUSAL) {
		s.logger.Print("penstock: ", C.GoString(line))
	}
}

// openRules takes a file's path or, if that is empty, an app's name.
func openRules(path, app string, s settings) (rulesHandle, error) {
	prepareLibrary()
	if err := openWakeups(); err != nil {
		return nil, err
	}
	cPath, cApp, cStore := cString(path), cString(app), cString(s.store)
	defer free(cPath)
	defer free(cApp)
	defer free(cStore)
	var failure C.penstock_error
	r := &nativeRules{settings: cgo.NewHandle(s)}
	if r.handle = C.bridge_open_rules(cPath, cApp, cStore, C.uintptr_t(r.settings), &failure); r.handle == nil {
		r.settings.Delete()
		return nil, errorOf(&failure)
	}
	return r, nil
}

func (r *nativeRules) addRoute(rule routeRule, ordinal int) (uint64, error) {
	var t texts
	var number C.uint64_t
	var failure C.penstock_error
	t.add(rule.method, rule.pattern, rule.name, rule.fields)
	if C.bridge_add_route(r.handle, bytesOf(t.bytes), &t.sizes[0], C.bool(rule.hasKey), C.uint32_t(ordinal), &number, &failure) != C.PENSTOCK_OK {
		return 0, errorOf(&failure)
	}
	return uint64(number), nil
}

func handlesOf(transactions []transaction) (handles []*C.penstock_transaction) {
	for _, t := range transactions {
		if t, ok := t.(*nativeTransaction); ok {
			handles = append(handles, t.handle)
		}
	}
	return handles
}

func (r *nativeRules) start(request *requestParts, earlier []transaction) transaction {
	t := &nativeTransaction{rules: r.handle, token: newToken()}
	t.describe(request, handlesOf(earlier))
	return t
}

func (r *nativeRules) decideChecks(ctx context.Context, op operation, checks []RuleCheck, amount int64) (Decision, transaction, error) {
	var joined texts
	numbers, left := make([]C.struct_bridge_check, len(checks)), timeLeft(ctx)
	for i, c := range checks {
		joined.add(c.rule, c.address, c.plan)
		joined.add(c.key...)
		joined.add(c.variables...)
		if c.wait > left {
			c.wait = left
		}
		numbers[i] = C.struct_bridge_check{
			has_address: C.bool(c.hasAddress), has_plan: C.bool(c.hasPlan),
			check: C.penstock_rule_check{
				key_parts: C.size_t(len(c.key)), variable_count: C.size_t(len(c.variables) / 2),
				cost: C.uint64_t(c.cost), has_cost: C.bool(c.hasCost), adds_to_take: op == opChargeTake,
				wait_ns: C.int64_t(c.wait), taken_ns: C.int64_t(amount), ban_ns: C.int64_t(amount),
			},
		}
	}
	joined.add("\x00")
	var failure C.penstock_error
	t := &nativeTransaction{token: newToken()}
	t.handle = C.bridge_start_checks(r.handle, op.native(), &numbers[0], C.size_t(len(checks)),
		bytesOf(joined.bytes), &joined.sizes[0], C.size_t(len(joined.sizes)), t.token, &failure)
	if t.handle == nil {
		return Decision{}, nil, errorOf(&failure)
	}
	results := make([]C.penstock_decision, 1+len(checks))
	err := t.complete(ctx)
	if err == nil {
		err = statusError(C.penstock_transaction_decision(t.handle, &results[0], &results[1], C.size_t(len(checks))))
	}
	if err != nil {
		t.finish(0, nil, nil)
		return Decision{}, nil, err
	}
	return groupDecisionOf(results), t, nil
}

func (r *nativeRules) tick() time.Duration {
	return time.Duration(C.penstock_rules_tick(r.handle)) * time.Millisecond
}

func (r *nativeRules) reloadIfChanged() { C.penstock_rules_reload_if_changed(r.handle, nil) }

func (r *nativeRules) reload() error {
	var failure C.penstock_error
	if C.penstock_rules_reload(r.handle, &failure) != C.PENSTOCK_OK {
		return errorOf(&failure)
	}
	return nil
}

func (r *nativeRules) clear() error {
	var failure C.penstock_error
	if C.penstock_rules_clear(r.handle, &failure) != C.PENSTOCK_OK {
		return errorOf(&failure)
	}
	return nil
}

func (r *nativeRules) metrics() string {
	text := C.bridge_metrics(r.handle)
	defer free(text)
	return C.GoString(text)
}

func (r *nativeRules) free() {
	C.penstock_rules_close(r.handle)
	r.settings.Delete()
}

// The library takes a nil handle for a request that is answered by 503.
type nativeTransaction struct {
	rules  *C.penstock_rules
	handle *C.penstock_transaction
	token  C.uintptr_t
}

// describe begins the transaction or, the second time, ends its body.
func (t *nativeTransaction) describe(request *requestParts, earlier []*C.penstock_transaction) {
	joined := texts{make([]byte, 0, 512), make([]C.size_t, 0, 32)}
	joined.add(request.method, request.host, request.target, request.peer)
	joined.add(request.key...)
	counts := C.struct_bridge_request{
		route: C.uint64_t(request.route), key_parts: C.size_t(len(request.key)), earlier_count: C.size_t(len(earlier)),
	}
	counts.header_count, counts.variable_count = joined.addFields(request.header, request.variables)
	var firstEarlier **C.penstock_transaction
	if len(earlier) > 0 {
		firstEarlier = &earlier[0]
	}
	t.handle = C.bridge_start_request(t.rules, t.handle, bytesOf(joined.bytes), &joined.sizes[0], counts, t.token, firstEarlier)
}

func (t *nativeTransaction) endBody(request *requestParts, earlier []transaction) {
	t.describe(request, handlesOf(earlier))
}

func (t *nativeTransaction) complete(ctx context.Context) error {
	return complete(ctx, t.token, func() (bool, C.int) {
		if C.penstock_transaction_step(t.handle) != C.PENSTOCK_PENDING {
			return true, 0
		}
		return false, C.penstock_transaction_timeout_ms(t.handle)
	})
}

func (t *nativeTransaction) await(ctx context.Context) (answer, error) {
	if err := t.complete(ctx); err != nil {
		return answer{}, err
	}
	a := C.penstock_transaction_answer(t.handle)
	headers := make([]headerField, a.header_count)
	for i, header := range unsafe.Slice(a.headers, a.header_count) {
		headers[i] = headerField{stringOf(header.name), stringOf(header.value)}
	}
	return answer{
		Refusal: Refusal{
			Status:      int(a.status),
			Rule:        C.GoString(a.rule),
			RetryAfter:  time.Duration(a.retry_after_s) * time.Second,
			ContentType: stringOf(a.content_type),
			Body:        stringOf(a.body),
		},
		headers:    headers,
		isShed:     a.flags&C.PENSTOCK_ANSWER_SHED != 0,
		isAuto:     a.flags&C.PENSTOCK_ANSWER_AUTO != 0,
		isMeasured: a.flags&C.PENSTOCK_ANSWER_MEASURED != 0,
		editOffset: int64(a.edit_offset),
		editSize:   int64(a.edit_size),
		editText:   stringOf(a.edit_text),
	}, nil
}

func (t *nativeTransaction) addBody(piece []byte) bool {
	return len(piece) == 0 || bool(C.bridge_add_body(t.handle, bytesOf(piece), C.size_t(len(piece))))
}

func (t *nativeTransaction) passResponse(piece []byte, isLast bool) []byte {
	var first *C.char
	if len(piece) > 0 {
		first = bytesOf(piece)
	}
	sent := C.bridge_pass_response(t.handle, first, C.size_t(len(piece)), C.bool(isLast))
	if sent.copy != nil {
		return C.GoBytes(unsafe.Pointer(sent.copy), C.int(sent.size))
	}
	return piece[sent.offset:][:sent.size]
}

func (t *nativeTransaction) reportStatus(status int) {
	C.penstock_transaction_report_status(t.handle, C.uint(status))
}

func (t *nativeTransaction) reportUpload(isUnderWay bool) {
	C.penstock_transaction_report_upload(t.handle, C.bool(isUnderWay))
}

func (t *nativeTransaction) undo() { C.penstock_transaction_undo(t.handle) }

func (t *nativeTransaction) decision() []byte {
	for size := 128; ; {
		room := make([]byte, size)
		if size = int(C.bridge_decision(t.handle, bytesOf(room), C.size_t(size))); size <= len(room) {
			return room[:size]
		}
	}
}

func (t *nativeTransaction) finish(status int, header http.Header, variables map[string]string) {
	var joined texts
	headerCount, variableCount := joined.addFields(header, variables)
	C.bridge_finish(t.handle, C.uint(status), bytesOf(joined.bytes), &joined.sizes[0], headerCount, variableCount)
}
