package penstock

import (
	"encoding/json"
	"net/http"
	"reflect"
	"strings"
	"sync/atomic"
)

// A Route is a limit that is written beside a route. It is a rule like those of a file, with their
// store, proxies and customers, but applies only to the requests that pass through it. If it refuses
// a request, the request gets back what it has spent under other rules.
type Route struct {
	rules     *Rules
	pattern   string
	rule      routeRule
	number    uint64
	ownNumber atomic.Uint64 // see numberAfter
	key       []func(*http.Request) string
	variables func(*http.Request) map[string]string
	refuse    RefusalHandler
}

// A routeRule is what the engine knows of a Route. It knows nothing of its functions.
type routeRule struct {
	method, pattern, name, fields string
	hasKey                        bool
}

// Route adds a limit such as "5/min ban 15min" for a pattern such as "POST /users/{id}". The pattern
// matches nothing itself, and can be in any router's syntax. It names the rule, here
// POST:/users/{id}, so the counts outlast a deploy. Call Route once, where you set up the router.
//
// Like http.ServeMux.Handle, it panics at a mistake. AddRoute returns an error instead.
func (r *Rules) Route(pattern, limit string, options ...Option) *Route {
	route, err := r.AddRoute(pattern, limit, options...)
	if err != nil {
		panic(err)
	}
	return route
}

// AddRoute is Route for a limit that may be wrong, such as one from the environment.
func (r *Rules) AddRoute(pattern, limit string, options ...Option) (*Route, error) {
	s, err := settingsOf("Route", forRoute, options)
	if err != nil {
		return nil, err
	}
	words := append([]string{""}, strings.Fields(pattern)...)
	if len(words) != 2 && len(words) != 3 || !strings.Contains(words[len(words)-1], "/") {
		return nil, invalid(`%q is no route's pattern; write one such as "/search" or "POST /login"`, pattern)
	}
	if _, isSet := s.fields["limit"]; isSet {
		return nil, invalid("the limit of %s is an argument, not a field; for a second one, add a second Route", pattern)
	}
	s.fields["limit"] = limit
	fields, err := json.Marshal(s.fields)
	if err != nil {
		return nil, invalid("the limit of %s: %v", pattern, err)
	}
	if !r.begin() {
		return nil, ErrClosed
	}
	defer r.uses.end()
	rule := routeRule{words[len(words)-2], words[len(words)-1], s.name, string(fields), len(s.key) > 0}
	number, err := r.handle.addRoute(rule, 1)
	if err != nil {
		return nil, err
	}
	if s.refuse == nil {
		s.refuse = r.refuse
	}
	return &Route{
		rules: r, pattern: pattern, rule: rule, number: number, key: s.key, variables: s.variables, refuse: s.refuse,
	}, nil
}

// Middleware enforces the limit in front of a handler. It suits chi's With and Echo's WrapMiddleware.
// It does not apply the rules of the file; Rules.Middleware does.
func (route *Route) Middleware(next http.Handler) http.Handler {
	return http.HandlerFunc(func(writer http.ResponseWriter, request *http.Request) {
		route.rules.serve(route, next, writer, request)
	})
}

// Handler gives the arguments of a mux's Handle, so that you write the pattern once:
//
//	mux.Handle(rules.Route("POST /login", "5/min").Handler(login))
func (route *Route) Handler(next http.Handler) (pattern string, handler http.Handler) {
	return route.pattern, route.Middleware(next)
}

// HandlerFunc is Handler for a function.
func (route *Route) HandlerFunc(next http.HandlerFunc) (pattern string, handler http.Handler) {
	return route.Handler(next)
}

// GinContext stands for *gin.Context, so that this package does not depend on Gin.
type GinContext interface {
	Next()
	Abort()
}

type ginWriter interface {
	http.ResponseWriter
	Status() int
}

// Gin makes a route's limit a gin.HandlerFunc:
//
//	app.POST("/login", penstock.Gin[*gin.Context](rules.Route("POST /login", "5/min")), login)
func Gin[Context GinContext](route *Route) func(Context) {
	return func(c Context) {
		fields := reflect.ValueOf(c).Elem()
		writer := fields.FieldByName("Writer").Interface().(ginWriter)
		request := fields.FieldByName("Request").Addr().Interface().(**http.Request)
		hasPassed := false
		route.rules.serve(route, http.HandlerFunc(func(limited http.ResponseWriter, passed *http.Request) {
			*request, hasPassed = passed, true
			c.Next()
			limited.(*response).note(writer.Status()) // Gin's handlers have written past it.
		}), writer, *request)
		if !hasPassed {
			c.Abort()
		}
	}
}

// prepare adds what the route knows of a request.
func (route *Route) prepare(p *pass, request *http.Request) {
	for _, part := range route.key {
		p.key = append(p.key, part(request))
	}
	if route.variables != nil {
		for name, value := range route.variables(request) {
			p.variables[name] = value
		}
	}
}

// numberAfter gives the rule for a request that has made the outer passes. Equal Routes have one
// rule, so that a router which is built anew keeps its counts. But one that follows its equal is a
// further limit, such as for each team after that for each user, and gets a rule of its own.
func (route *Route) numberAfter(outer *pass) (uint64, error) {
	ordinal := 1
	for ; outer != nil && route.rule.name == ""; outer = outer.outer {
		if outer.route == route {
			return outer.number, nil
		}
		if outer.route != nil && outer.route.rule == route.rule && outer.origin == route.rules.origin {
			ordinal++
		}
	}
	if ordinal == 1 {
		return route.number, nil
	}
	if number := route.ownNumber.Load(); number != 0 {
		return number, nil
	}
	number, err := route.rules.handle.addRoute(route.rule, ordinal)
	route.ownNumber.Store(number)
	return number, err
}

// countsApart reports whether two passes may have one rule, as Routes with one name do, but not one key.
func countsApart(a, b *pass) bool {
	return a.route != nil && b.route != nil && a.route != b.route && a.number == b.number &&
		(!reflect.DeepEqual(a.key, b.key) || a.route.variables != nil || b.route.variables != nil)
}
