package penstock

// #include "bridge.h"
import "C"

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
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

// response notes how the handler's response began, and keeps its variables.
type response struct {
	http.ResponseWriter
	status    int
	lock      sync.Mutex // guards the variables
	variables map[string]string
}

type responseKey struct{}

// SetVariable gives a var:NAME its value while a request is being served, such as for a final_cost.
func SetVariable(request *http.Request, name, value string) {
	r, _ := request.Context().Value(responseKey{}).(*response)
	if r == nil {
		return
	}
	r.lock.Lock()
	defer r.lock.Unlock()
	r.variables[name] = value
}

func (r *response) note(status int) {
	if r.status == 0 && (status >= http.StatusOK || status == http.StatusSwitchingProtocols) {
		r.status = status
	}
}

func (r *response) Unwrap() http.ResponseWriter { return r.ResponseWriter }

func (r *response) WriteHeader(status int) {
	r.note(status)
	r.ResponseWriter.WriteHeader(status)
}

func (r *response) Write(bytes []byte) (int, error) {
	r.note(http.StatusOK)
	return r.ResponseWriter.Write(bytes)
}

func (r *response) ReadFrom(reader io.Reader) (int64, error) {
	r.note(http.StatusOK)
	return io.Copy(r.ResponseWriter, reader)
}

func (r *response) Flush() {
	r.note(http.StatusOK)
	if flusher, ok := r.ResponseWriter.(http.Flusher); ok {
		flusher.Flush()
	}
}

func (r *response) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	hijacker, ok := r.ResponseWriter.(http.Hijacker)
	if !ok {
		return nil, nil, http.ErrNotSupported
	}
	r.note(http.StatusSwitchingProtocols)
	return hijacker.Hijack()
}

func (r *response) finish(transaction *C.penstock_transaction) {
	var t texts
	r.lock.Lock()
	headers, variables := t.addFields(r.Header(), r.variables)
	r.lock.Unlock()
	C.bridge_finish(transaction, C.uint(r.status), bytesOf(t.bytes), &t.sizes[0], headers, variables)
}

func (r *Rules) start(request *http.Request, values map[string]string, token C.uintptr_t) *C.penstock_transaction {
	target := request.RequestURI
	if target == "" || target[0] != '/' {
		target = request.URL.RequestURI()
	}
	peer, _, err := net.SplitHostPort(request.RemoteAddr)
	if err != nil && net.ParseIP(request.RemoteAddr) != nil {
		peer = request.RemoteAddr // as middleware for proxies leaves it
	}
	t := texts{make([]byte, 0, 512), make([]C.size_t, 0, 32)}
	t.add(request.Method, request.Host, target, peer)
	headers, variables := t.addFields(request.Header, values)
	return C.bridge_start_request(r.handle, bytesOf(t.bytes), &t.sizes[0], headers, variables, token)
}

// Middleware enforces the rules in front of a handler. A request holds its slots under any caps
// until the handler returns.
func (r *Rules) Middleware(next http.Handler) http.Handler {
	return http.HandlerFunc(func(writer http.ResponseWriter, request *http.Request) {
		if !r.begin() {
			http.Error(writer, "the rate limiter is closed", http.StatusServiceUnavailable)
			return
		}
		defer r.uses.end()
		served := &response{ResponseWriter: writer, variables: map[string]string{}}
		if r.variables != nil {
			for name, value := range r.variables(request) {
				served.variables[name] = value
			}
		}
		token := newToken()
		transaction := r.start(request, served.variables, token)
		defer served.finish(transaction)
		if complete(request.Context(), token, func() (bool, C.int) {
			if C.penstock_transaction_step(transaction) != C.PENSTOCK_PENDING {
				return true, 0
			}
			return false, C.penstock_transaction_timeout_ms(transaction)
		}) != nil {
			http.Error(writer, "the request ended while it was held", http.StatusServiceUnavailable)
			return
		}
		if !deliver(C.penstock_transaction_answer(transaction), writer) {
			return
		}
		defer served.note(http.StatusInternalServerError) // if the handler panics
		next.ServeHTTP(served, request.WithContext(context.WithValue(request.Context(), responseKey{}, served)))
		served.note(http.StatusOK)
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
