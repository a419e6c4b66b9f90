package penstock

import (
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// A Refusal is the response that the rules have for a request which may not go ahead.
type Refusal struct {
	// Status is 429 or the rules' own past a limit, 403 if the request cannot be counted, and 503 if
	// the app is overloaded or the store cannot decide.
	Status int
	// Rule is the rule that refused, or "". It may be a hidden one, which the client should not see.
	Rule string
	// RetryAfter is what the header Retry-After says, or 0.
	RetryAfter  time.Duration
	ContentType string
	Body        string
}

// A RefusalHandler writes the status and the body of a refusal. Headers such as Retry-After and
// RateLimit are set already.
type RefusalHandler func(http.ResponseWriter, *http.Request, Refusal)

// ServeHTTP sends the refusal as it is, which is what happens without a RefusalHandler.
func (r Refusal) ServeHTTP(writer http.ResponseWriter, _ *http.Request) {
	writer.Header().Set("Content-Type", r.ContentType)
	writer.WriteHeader(r.Status)
	_, _ = io.WriteString(writer, r.Body) // The client may have left.
}

func (r *Rules) refusalHandler(route *Route) RefusalHandler {
	switch {
	case route != nil && route.refuse != nil:
		return route.refuse
	case r.refuse != nil:
		return r.refuse
	}
	return func(writer http.ResponseWriter, request *http.Request, refusal Refusal) {
		refusal.ServeHTTP(writer, request)
	}
}

// addHeaders adds an answer's headers to those of earlier answers. X-RateLimit-* has room for only
// one limit, which is the one with the least left.
func addHeaders(header http.Header, fields []headerField) {
	isTightest := true
	for _, field := range fields {
		if field.name == "X-RateLimit-Remaining" {
			old, err := strconv.ParseUint(header.Get(field.name), 10, 64)
			own, _ := strconv.ParseUint(field.value, 10, 64)
			isTightest = err != nil || own <= old
		}
	}
	for _, field := range fields {
		if !strings.HasPrefix(field.name, "X-RateLimit-") {
			header.Add(field.name, field.value)
		} else if isTightest {
			header.Set(field.name, field.value)
		}
	}
}
