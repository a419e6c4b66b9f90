package penstock_test

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	penstock "penstock/bindings/go"
)

func rulesFile(t *testing.T, rules string) string {
	path := filepath.Join(t.TempDir(), "rules.yaml")
	fails(t, os.WriteFile(path, []byte("store: file:state?size=1MiB\nrules: "+rules), 0o600), nil)
	return path
}

func load(t *testing.T, path string, options ...penstock.Option) *penstock.Rules {
	rules := must(penstock.LoadRules(path, options...))
	t.Cleanup(func() { rules.Close() })
	return rules
}

var hello = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})

// passing counts how many of six requests a handler lets through.
func passing(handler http.Handler, target string) (count int) {
	for i := 0; i < 6; i++ {
		recorder := httptest.NewRecorder()
		handler.ServeHTTP(recorder, httptest.NewRequest("GET", target, nil))
		if recorder.Code == http.StatusOK {
			count++
		}
	}
	return count
}

const fourAnHour = "[{name: site, limit: 4/h}]"

func TestARequestThatMeetsOneFileTwiceIsCountedOnce(t *testing.T) {
	rules := load(t, rulesFile(t, fourAnHour))
	equal(t, passing(rules.Middleware(http.StripPrefix("/v1", rules.Middleware(hello))), "/v1/a"), 4)
	equal(t, strings.Contains(rules.Metrics(), `penstock_checks_total{result="allowed"} 4`), true)

	path := rulesFile(t, fourAnHour)
	link := filepath.Join(filepath.Dir(path), "link.yaml")
	fails(t, os.Symlink(path, link), nil)
	other := load(t, rulesFile(t, "[]"))
	equal(t, passing(load(t, path).Middleware(other.Middleware(load(t, link).Middleware(hello))), "/"), 4)
}

func TestTwoFilesBothApply(t *testing.T) {
	outer, inner := load(t, rulesFile(t, fourAnHour)), load(t, rulesFile(t, "[{name: site, limit: 3/h}]"))
	equal(t, passing(outer.Middleware(inner.Middleware(hello)), "/"), 3)
}

func TestARuleThatNeedsALaterVariableStillApplies(t *testing.T) {
	path := rulesFile(t, "[{name: site, limit: 4/h}, {name: user, key: 'var:user', limit: 3/h}]")
	signedIn := load(t, path, penstock.WithVariables(func(*http.Request) map[string]string {
		return map[string]string{"user": "ann"}
	}))
	equal(t, passing(load(t, path).Middleware(signedIn.Middleware(signedIn.Middleware(hello))), "/"), 3)
}

func TestEachRequestOfABatchIsCounted(t *testing.T) {
	rules, count := load(t, rulesFile(t, fourAnHour)), 0
	batch := http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		count += passing(http.HandlerFunc(func(writer http.ResponseWriter, item *http.Request) {
			rules.Middleware(hello).ServeHTTP(writer, item.WithContext(request.Context()))
		}), "/item")
	})
	passing(rules.Middleware(batch), "/batch")
	equal(t, count, 3)
}

func TestAFinalCostReachesAnOuterFile(t *testing.T) {
	outer := load(t, rulesFile(t, "[{name: site, limit: 4/h, final_cost: 'var:used'}]"))
	costly := http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		penstock.SetVariable(request, "used", "2")
	})
	equal(t, passing(outer.Middleware(load(t, rulesFile(t, "[]")).Middleware(costly)), "/"), 2)
}

// unwrapping is a writer as middleware has made them since Go 1.20: it offers nothing but Unwrap.
type unwrapping struct{ http.ResponseWriter }

func (u unwrapping) Unwrap() http.ResponseWriter { return u.ResponseWriter }

// serveBehindUnwrap returns the server's URL.
func serveBehindUnwrap(t *testing.T, handler http.HandlerFunc) string {
	limited := load(t, rulesFile(t, fourAnHour)).Middleware(handler)
	server := httptest.NewServer(http.HandlerFunc(func(writer http.ResponseWriter, request *http.Request) {
		limited.ServeHTTP(unwrapping{writer}, request)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestAWriterBehindUnwrapIsFlushed(t *testing.T) {
	recorder := httptest.NewRecorder()
	load(t, rulesFile(t, "[]")).Middleware(http.HandlerFunc(func(writer http.ResponseWriter, _ *http.Request) {
		writer.(http.Flusher).Flush()
	})).ServeHTTP(unwrapping{recorder}, httptest.NewRequest("GET", "/", nil))
	equal(t, recorder.Flushed, true)
}

func TestAWriterBehindUnwrapIsHijacked(t *testing.T) {
	url := serveBehindUnwrap(t, func(writer http.ResponseWriter, _ *http.Request) {
		if connection, _, err := writer.(http.Hijacker).Hijack(); err == nil {
			defer connection.Close()
			io.WriteString(connection, "HTTP/1.1 418 Hijacked\r\n\r\n")
		}
	})
	equal(t, must(http.Get(url)).StatusCode, http.StatusTeapot)
}

type failingFlush struct{ *httptest.ResponseRecorder }

func (failingFlush) FlushError() error { return io.ErrClosedPipe }

func TestAFlushThatFailsSaysSo(t *testing.T) {
	for writer, want := range map[http.ResponseWriter]error{
		failingFlush{httptest.NewRecorder()}:                  io.ErrClosedPipe,
		struct{ http.ResponseWriter }{httptest.NewRecorder()}: http.ErrNotSupported,
	} {
		got := errors.New("the writer has no FlushError")
		load(t, rulesFile(t, "[]")).Middleware(http.HandlerFunc(func(writer http.ResponseWriter, _ *http.Request) {
			if flusher, ok := writer.(interface{ FlushError() error }); ok {
				got = flusher.FlushError()
			}
		})).ServeHTTP(writer, httptest.NewRequest("GET", "/", nil))
		fails(t, got, want)
	}
}

func TestAServerlessAdaptersAddressIsTheClient(t *testing.T) {
	limited := load(t, rulesFile(t, "[{name: ann, match: {ip: 192.0.2.7}, limit: 0/h}]")).Middleware(hello)
	equal(t, passing(http.HandlerFunc(func(writer http.ResponseWriter, request *http.Request) {
		request.RemoteAddr = "192.0.2.7"
		request.Header.Set("X-Forwarded-For", "192.0.2.7, 192.0.2.8")
		limited.ServeHTTP(writer, request)
	}), "/"), 0)
}

func TestAHijackedConnectionHoldsNoSlotUnderAuto(t *testing.T) {
	rules, metrics := load(t, rulesFile(t, "[{name: backend, limit: auto}]")), make(chan string, 2)
	server := httptest.NewServer(rules.Middleware(http.HandlerFunc(func(writer http.ResponseWriter, _ *http.Request) {
		metrics <- rules.Metrics()
		connection, _, _ := writer.(http.Hijacker).Hijack()
		defer connection.Close()
		metrics <- rules.Metrics()
		_, _ = io.WriteString(connection, "HTTP/1.1 204 No Content\r\n\r\n")
	})))
	defer server.Close()
	must(http.Get(server.URL)).Body.Close()
	equal(t, strings.Contains(<-metrics, `penstock_auto_in_flight{rule="backend"} 1`), true)
	equal(t, strings.Contains(<-metrics, `penstock_auto_in_flight{rule="backend"} 0`), true)
}

func TestALimiterSaysWhereAutoWorks(t *testing.T) {
	_, err := penstock.Open("auto")
	fails(t, err, penstock.ErrInvalid)
	equal(t, strings.Contains(err.Error(), "in middleware"), true)
}
