package penstock

// #include "bridge.h"
import "C"

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"unsafe"
)

// texts are joined for a call into the library.
type texts struct {
	bytes []byte
	sizes []C.size_t
}

func (t *texts) add(each ...string) {
	for _, text := range each {
		t.bytes, t.sizes = append(t.bytes, text...), append(t.sizes, C.size_t(len(text)))
	}
}

// addFields also ends the texts, so that they are never empty.
func (t *texts) addFields(header http.Header, variables map[string]string) (headerCount, variableCount C.size_t) {
	for name, values := range header {
		for _, value := range values {
			t.add(name, value)
			headerCount++
		}
	}
	for name, value := range variables {
		t.add(name, value)
	}
	t.add("\x00")
	return headerCount, C.size_t(len(variables))
}

func stringOf(text C.penstock_text) string { return C.GoStringN(text.bytes, C.int(text.size)) }

// A pass is one request's way through one Middleware.
type pass struct {
	response
	outer          *pass // of the Middleware before this one, for the same request
	origin         string
	method, target string

	// The lock guards the rest, because an inner handler can outlive an outer one, as under
	// http.TimeoutHandler. An inner pass's lock is taken first.
	lock        sync.Mutex
	variables   map[string]string
	transaction *C.penstock_transaction // nil once it is finished
	decision    []byte                  // nil until it is read, or the transaction is finished
}

type passKey struct{}

func innermostPass(request *http.Request) *pass {
	p, _ := request.Context().Value(passKey{}).(*pass)
	return p
}

// SetVariable gives a var:NAME its value while a request is being served, such as for a final_cost.
func SetVariable(request *http.Request, name, value string) {
	for p := innermostPass(request); p != nil; p = p.outer {
		p.lock.Lock()
		p.variables[name] = value
		p.lock.Unlock()
	}
}

func (r *Rules) newPass(writer http.ResponseWriter, request *http.Request) *pass {
	p := &pass{
		response:  response{ResponseWriter: writer, ctx: request.Context()},
		origin:    r.origin,
		method:    request.Method,
		target:    request.RequestURI,
		variables: map[string]string{},
	}
	// A handler can make other requests with its own context, as one that serves a batch does.
	if outer := innermostPass(request); outer != nil && outer.method == p.method && outer.target == p.target {
		p.outer = outer
	}
	if r.variables != nil {
		for name, value := range r.variables(request) {
			p.variables[name] = value
		}
	}
	return p
}

// isFromHeader reports whether an address is the first in one of the headers that middleware for
// proxies reads. That is the one which a client can write.
func isFromHeader(address string, header http.Header) bool {
	for _, name := range []string{"X-Forwarded-For", "X-Real-Ip", "True-Client-Ip"} {
		if first, _, _ := strings.Cut(header.Get(name), ","); strings.TrimSpace(first) == address {
			return true
		}
	}
	return false
}

// peerOf gives "" for a peer that is trusted and has no address, such as a Unix socket.
func peerOf(request *http.Request) string {
	if host, _, err := net.SplitHostPort(request.RemoteAddr); err == nil {
		return host
	}
	if net.ParseIP(request.RemoteAddr) == nil {
		return ""
	}
	// net/http's server always gives a port, so middleware such as chi's RealIP has replaced the
	// address. The app then trusts its peer, and the rules find the client behind that peer.
	isReplaced := request.Context().Value(http.LocalAddrContextKey) != nil
	if isReplaced && request.Header.Get("X-Forwarded-For") != "" && isFromHeader(request.RemoteAddr, request.Header) {
		return ""
	}
	return request.RemoteAddr
}

// start begins the transaction or, the second time, ends its body.
func (p *pass) start(rules *C.penstock_rules, request *http.Request, token C.uintptr_t) {
	target := request.RequestURI
	if target == "" || target[0] != '/' {
		target = request.URL.RequestURI()
	}
	t := texts{make([]byte, 0, 512), make([]C.size_t, 0, 32)}
	t.add(request.Method, request.Host, target, peerOf(request))
	header := request.Header
	if isParsed(request) {
		header = header.Clone()
		header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	headers, variables := t.addFields(header, p.variables)
	var earlier []*C.penstock_transaction
	var firstEarlier **C.penstock_transaction
	for outer := p.outer; outer != nil; outer = outer.outer {
		outer.lock.Lock()
		defer outer.lock.Unlock()
		if outer.origin == p.origin && outer.transaction != nil {
			earlier = append(earlier, outer.transaction)
			firstEarlier = &earlier[0]
		}
	}
	p.transaction = C.bridge_start_request(rules, p.transaction, bytesOf(t.bytes), &t.sizes[0], headers, variables, token,
		firstEarlier, C.size_t(len(earlier)))
}

func (p *pass) finish() {
	p.lock.Lock()
	defer p.lock.Unlock()
	var t texts
	headers, variables := t.addFields(p.Header(), p.variables)
	status := p.status
	if p.isAbandoned {
		status = 0
	}
	p.keepDecision()
	C.bridge_finish(p.transaction, C.uint(status), bytesOf(t.bytes), &t.sizes[0], headers, variables)
	p.transaction = nil
}

// await gives nil if the context ends first.
func (p *pass) await(ctx context.Context, token C.uintptr_t) *C.penstock_answer {
	transaction := p.transaction
	if complete(ctx, token, func() (bool, C.int) {
		if C.penstock_transaction_step(transaction) != C.PENSTOCK_PENDING {
			return true, 0
		}
		return false, C.penstock_transaction_timeout_ms(transaction)
	}) != nil {
		return nil
	}
	return C.penstock_transaction_answer(transaction)
}

// Middleware enforces the rules in front of a handler. A request holds its slots under any caps
// until the handler returns, and under `limit: auto` until the response's header.
// If it meets the same rules file twice, each rule counts it once.
func (r *Rules) Middleware(next http.Handler) http.Handler {
	return http.HandlerFunc(func(writer http.ResponseWriter, request *http.Request) {
		if !r.begin() {
			http.Error(writer, "the rate limiter is closed", http.StatusServiceUnavailable)
			return
		}
		defer r.uses.end()
		p, token := r.newPass(writer, request), newToken()
		p.start(r.handle, request, token)
		defer p.finish()
		answer := p.await(request.Context(), token)
		var body *spool
		if answer != nil && answer.status == http.StatusContinue {
			body = &spool{}
			defer body.close()
			if err := p.readBody(request, body); err != nil {
				http.Error(writer, "the request's body cannot be read: "+err.Error(), statusForReading(err))
				return
			}
			p.start(r.handle, request, token)
			answer = p.await(request.Context(), token)
		}
		if answer == nil {
			http.Error(writer, "the request ended while it was held", http.StatusServiceUnavailable)
			return
		}
		if answer.flags&C.PENSTOCK_ANSWER_SHED != 0 {
			p.undoOuter()
		}
		if !deliver(answer, writer) {
			return
		}
		request = request.WithContext(context.WithValue(request.Context(), passKey{}, p))
		if body != nil {
			p.handOver(request, body, answer)
		}
		if answer.flags&C.PENSTOCK_ANSWER_AUTO != 0 {
			p.noted = p.reportStatus
			if request.Body != nil && request.Body != http.NoBody {
				request.Body = upload{request.Body, p}
			}
		}
		defer p.note(http.StatusInternalServerError) // if the handler panics
		next.ServeHTTP(&p.response, request)
		p.note(http.StatusOK)
		p.end()
	})
}

// deliver adds the answer's headers, and sends it if it is a refusal. It reports whether the
// request may go ahead.
func deliver(answer *C.penstock_answer, writer http.ResponseWriter) bool {
	for _, header := range unsafe.Slice(answer.headers, answer.header_count) {
		writer.Header().Add(stringOf(header.name), stringOf(header.value))
	}
	if answer.status == http.StatusOK {
		return true
	}
	writer.Header().Set("Content-Type", stringOf(answer.content_type))
	writer.WriteHeader(int(answer.status))
	_, _ = io.WriteString(writer, stringOf(answer.body)) // The client may have left.
	return false
}
