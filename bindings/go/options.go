package penstock

import (
	"fmt"
	"log"
	"net/http"
	"os"
	"strings"
	"time"
)

// An Option is for Open, for rules or for a route. Each of those refuses an option that it cannot use.
type Option func(*settings)

// A scope is a set of the calls that take options.
type scope int

const (
	forLimiter scope = 1 << iota
	forRules
	forRoute
)

type settings struct {
	scope     scope
	misplaced string // an option that is not for that scope

	store, name string
	isOff       bool
	logger      *log.Logger
	logRefusals bool
	variables   func(*http.Request) map[string]string
	refuse      RefusalHandler
	key         []func(*http.Request) string
	fields      map[string]any
}

func option(name string, scopes scope, set func(*settings)) Option {
	return func(s *settings) {
		if s.scope&scopes == 0 {
			s.misplaced = name
		}
		set(s)
	}
}

func settingsOf(call string, scope scope, options []Option) (settings, error) {
	s := settings{scope: scope, logger: log.Default(), fields: map[string]any{}}
	switch enabled := os.Getenv("PENSTOCK_ENABLED"); strings.ToLower(enabled) {
	case "", "1", "true":
	case "0", "false":
		s.isOff = true
	default:
		return s, invalid("the environment variable PENSTOCK_ENABLED is 1 or 0, not %q", enabled)
	}
	for _, option := range options {
		option(&s)
	}
	if s.misplaced != "" {
		return s, invalid("%s is an option of other calls, not of %s", s.misplaced, call)
	}
	return s, checkTexts(s.store, s.name)
}

// WithStore says where the counts are kept: "memory:", "file:PATH" or a Redis URL. Without it, a
// limiter's counts are its own, and rules use the store that their file names, or the default one.
func WithStore(url string) Option {
	return option("WithStore", forLimiter|forRules, func(s *settings) { s.store = url })
}

// WithName gives a name to the counts of a limiter or a route. Those with the same store and name
// share their counts, in any process or language. By default a limiter is named after its limit,
// and a route after its pattern.
func WithName(name string) Option {
	return option("WithName", forLimiter|forRoute, func(s *settings) { s.name = name })
}

// WithEnabled(false) turns a limiter or rules off, for a test or a developer's machine. They then
// allow everything, read no file and open no store. That works on any system, and without cgo.
// Without this option, the environment variable PENSTOCK_ENABLED=0 does the same.
func WithEnabled(enabled bool) Option {
	return option("WithEnabled", forLimiter|forRules, func(s *settings) { s.isOff = !enabled })
}

// WithLogger sends all of the rules' log to a logger. Without it, warnings and errors go to the
// standard logger, and refusals are not logged.
func WithLogger(logger *log.Logger) Option {
	return option("WithLogger", forRules, func(s *settings) { s.logger, s.logRefusals = logger, true })
}

// WithVariables supplies the values of var:NAME sources, such as the signed-in user. A route's
// variables are added to those of its rules.
func WithVariables(variables func(*http.Request) map[string]string) Option {
	return option("WithVariables", forRules|forRoute, func(s *settings) { s.variables = variables })
}

// WithRefusalHandler lets the app write the refusals of rules and their routes, or of one route.
func WithRefusalHandler(handler RefusalHandler) Option {
	return option("WithRefusalHandler", forRules|forRoute, func(s *settings) { s.refuse = handler })
}

// WithKey makes a route count by what these functions return, together. If they all return "",
// the request counts by its client's address, as it does without this option.
func WithKey(parts ...func(*http.Request) string) Option {
	return option("WithKey", forRoute, func(s *settings) { s.key = append(s.key, parts...) })
}

// WithCost says what one request to a route spends. The default is 1.
func WithCost(cost uint64) Option {
	return option("WithCost", forRoute, func(s *settings) { s.fields["cost"] = cost })
}

// WithWait lets a route hold a request for up to that long, instead of refusing it.
func WithWait(wait time.Duration) Option {
	return option("WithWait", forRoute, func(s *settings) {
		if wait != 0 {
			s.fields["wait"] = fmt.Sprintf("%dms", (wait + time.Millisecond - 1).Milliseconds())
		}
	})
}

// WithField sets a field of a route's rule, as a rules file would: WithField("count_on", []int{401}).
// The value is anything that encoding/json can write.
func WithField(name string, value any) Option {
	return option("the field "+name, forRoute, func(s *settings) { s.fields[name] = value })
}
