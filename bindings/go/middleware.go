package penstock

import (
	"context"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"
)

// A pass is one request's way through one Middleware.
type pass struct {
	response
	outer          *pass // of the Middleware before this one, for the same request
	origin         string
	method, target string
	route          *Route // nil for the rules of the file
	number         uint64 // of its rule
	key            []string
	headers        []headerField // that it has added to the response
	awaitsStatus   bool          // see finishAtStatus

	// The lock guards the rest, because an inner handler can outlive an outer one, as under
	// http.TimeoutHandler. An inner pass's lock is taken first.
	lock        sync.Mutex
	variables   map[string]string
	transaction transaction
	decision    []byte // nil until it is read, or the transaction is finished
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

func (r *Rules) newPass(route *Route, writer http.ResponseWriter, request *http.Request) *pass {
	p := &pass{
		response:  response{ResponseWriter: writer, ctx: request.Context()},
		origin:    r.origin,
		method:    request.Method,
		target:    request.RequestURI,
		route:     route,
		variables: map[string]string{},
	}
	// A handler can make other requests with its own context, as one that serves a batch does.
	if outer := innermostPass(request); outer != nil && outer.method == p.method && outer.target == p.target {
		p.outer = outer
	}
	if route != nil && p.outer != nil {
		p.outer.lock.Lock()
		for name, value := range p.outer.variables {
			p.variables[name] = value
		}
		p.outer.lock.Unlock()
	}
	if r.variables != nil {
		for name, value := range r.variables(request) {
			if value != "" {
				p.variables[name] = value
			}
		}
	}
	if route != nil {
		route.prepare(p, request)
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
func (p *pass) start(rules rulesHandle, request *http.Request) {
	parts := requestParts{
		method: request.Method, host: request.Host, target: request.RequestURI, peer: peerOf(request),
		header: request.Header, variables: p.variables, route: p.number, key: p.key,
	}
	if parts.target == "" || parts.target[0] != '/' {
		parts.target = request.URL.RequestURI()
	}
	if isParsed(request) {
		parts.header = parts.header.Clone()
		parts.header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	var earlier []transaction
	for outer := p.outer; outer != nil; outer = outer.outer {
		outer.lock.Lock()
		defer outer.lock.Unlock()
		if outer.origin == p.origin && !countsApart(outer, p) {
			earlier = append(earlier, outer.transaction)
		}
	}
	if p.transaction == nil {
		p.transaction = rules.start(&parts, earlier)
	} else {
		p.transaction.endBody(&parts, earlier)
	}
}

func (p *pass) finish(status int, header http.Header) {
	p.lock.Lock()
	defer p.lock.Unlock()
	p.keepDecision()
	p.transaction.finish(status, header, p.variables)
	p.transaction = noTransaction{}
}

// finishAtStatus is for Echo, which sends a handler's error only after its middleware has returned.
// Taking that for a 200 would make a wrong password free under count_on. Nothing tells us of a
// handler that has no error and writes nothing, so the wait has an end.
func (p *pass) finishAtStatus(then func()) {
	timer := time.AfterFunc(time.Second, func() {
		p.finish(http.StatusOK, nil)
		then()
	})
	p.awaitsStatus = true
	p.noted = func(int) {
		if timer.Stop() {
			p.finish(p.reportedStatus(), p.Header())
			then()
		}
	}
}

// undoOuter gives back what a request has spent on its way here, and drops the headers that say so.
func (p *pass) undoOuter() {
	for outer := p.outer; outer != nil; outer = outer.outer {
		outer.lock.Lock()
		outer.transaction.undo()
		outer.lock.Unlock()
		for _, field := range outer.headers {
			p.Header().Del(field.name)
		}
	}
}

// Middleware enforces the rules in front of a handler. A request holds its slots under any caps
// until the handler returns, and under `limit: auto` until the response's header.
// If it meets the same rules file twice, each rule counts it once.
func (r *Rules) Middleware(next http.Handler) http.Handler {
	return http.HandlerFunc(func(writer http.ResponseWriter, request *http.Request) {
		r.serve(nil, next, writer, request)
	})
}

// serve applies a route's rule or, if that is nil, the rules of the file.
func (r *Rules) serve(route *Route, next http.Handler, writer http.ResponseWriter, request *http.Request) {
	if !r.begin() {
		http.Error(writer, "the rate limiter is closed", http.StatusServiceUnavailable)
		return
	}
	defer r.uses.end()
	p := r.newPass(route, writer, request)
	if route != nil {
		var err error
		if p.number, err = route.numberAfter(p.outer); err != nil {
			http.Error(writer, "the route's limit cannot be added: "+err.Error(), http.StatusServiceUnavailable)
			return
		}
	}
	p.start(r.handle, request)
	hasBegun := false
	defer func() {
		if p.awaitsStatus {
			return
		}
		if hasBegun {
			p.note(http.StatusInternalServerError) // if the handler has panicked
		}
		p.finish(p.reportedStatus(), p.Header())
	}()
	answer, err := p.transaction.await(request.Context())
	var body *spool
	if answer.Status == http.StatusContinue {
		body = &spool{}
		defer body.close()
		if err := p.readBody(request, body); err != nil {
			http.Error(writer, "the request's body cannot be read: "+err.Error(), statusForReading(err))
			return
		}
		p.start(r.handle, request)
		answer, err = p.transaction.await(request.Context())
	}
	if err != nil {
		http.Error(writer, "the request ended while it was held", http.StatusServiceUnavailable)
		return
	}
	if answer.isShed || (route != nil && answer.Status != http.StatusOK) {
		p.undoOuter()
	}
	p.headers = answer.headers
	addHeaders(writer.Header(), answer.headers)
	request = request.WithContext(context.WithValue(request.Context(), passKey{}, p))
	if answer.Status != http.StatusOK {
		r.refusalHandler(route)(writer, request, answer.Refusal)
		return
	}
	if body != nil {
		p.handOver(request, body, &answer)
	}
	if answer.isAuto {
		p.noted = p.reportStatus
		if request.Body != nil && request.Body != http.NoBody {
			request.Body = upload{request.Body, p}
		}
	}
	hasBegun = true
	next.ServeHTTP(&p.response, request)
	if _, isEchos := writer.(interface{ Before(func()) }); isEchos && p.status == 0 && r.begin() {
		p.finishAtStatus(r.uses.end)
		return
	}
	p.note(http.StatusOK)
	p.end()
}
