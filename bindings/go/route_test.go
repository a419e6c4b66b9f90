package penstock_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	penstock "penstock/bindings/go"
)

func newRules(t *testing.T, options ...penstock.Option) *penstock.Rules {
	rules := must(penstock.NewRules("shop", append(options, penstock.WithStore("memory:"))...))
	t.Cleanup(func() { rules.Close() })
	return rules
}

func get(handler http.Handler, target string) *httptest.ResponseRecorder {
	recorder := httptest.NewRecorder()
	handler.ServeHTTP(recorder, httptest.NewRequest("GET", target, nil))
	return recorder
}

func query(name string) func(*http.Request) string {
	return func(request *http.Request) string { return request.FormValue(name) }
}

func contains(t *testing.T, text, part string) {
	t.Helper()
	if !strings.Contains(text, part) {
		t.Fatalf("%q lacks %q", text, part)
	}
}

func TestARouteIsNamedAfterItsPatternWhateverAClientAsksFor(t *testing.T) {
	rules, mux := newRules(t), http.NewServeMux()
	mux.Handle(rules.Route("/users/", "2/h").Handler(hello))
	mux.Handle("/", hello)
	equal(t, passing(mux, "/users/1"), 2)
	lines := strings.Count(rules.Metrics(), "\n")
	for i := 0; i < 100; i++ {
		recorder := httptest.NewRecorder()
		mux.ServeHTTP(recorder, httptest.NewRequest(fmt.Sprint("M", i), fmt.Sprint("/users/", i), nil))
		contains(t, recorder.Header().Get("RateLimit"), `"/users/";r=0`)
	}
	equal(t, strings.Count(rules.Metrics(), "\n"), lines)
	equal(t, passing(mux, "/other"), 6)
	contains(t, get(rules.Route("POST /a/{id}", "1/h").Middleware(hello), "/").Header().Get("RateLimit"), `"POST:/a/{id}"`)
}

func TestAnAppsCountsOutlastItAndCanBeCleared(t *testing.T) {
	folder := t.TempDir()
	t.Setenv("STATE_DIRECTORY", folder)
	t.Setenv("PENSTOCK_STORE", "")
	for _, want := range []int{3, 0} {
		rules := must(penstock.NewRules("shop"))
		limited := rules.Route("GET /", "3/h ban 1h").Middleware(hello)
		equal(t, passing(limited, "/"), want)
		if want == 0 {
			fails(t, rules.Clear(), nil)
			equal(t, passing(limited, "/"), 3)
		}
		rules.Close()
	}
	must(os.Stat(filepath.Join(folder, "default-shop.state")))
}

func TestARoutesOptions(t *testing.T) {
	rules := newRules(t)
	keyed := rules.Route("/key", "2/h", penstock.WithKey(query("a"), query("b"))).Middleware(hello)
	for _, target := range []string{"/?a=x&b=y", "/?a=xy", "/?b=xy", "/"} {
		equal(t, passing(keyed, target), 2)
	}
	equal(t, passing(keyed, "/?b=y&a=x&c=z"), 0)

	equal(t, passing(rules.Route("/cost", "7/h", penstock.WithCost(2)).Middleware(hello), "/"), 3)
	equal(t, passing(rules.Route("/wait", "50/s burst 1", penstock.WithWait(time.Minute)).Middleware(hello), "/"), 6)
	equal(t, passing(rules.Route("/a", "4/h", penstock.WithName("both")).Middleware(hello), "/"), 4)
	equal(t, passing(rules.Route("/b", "4/h", penstock.WithName("both")).Middleware(hello), "/"), 0)

	failures := rules.Route("/login", "2/h", penstock.WithField("count_on", []int{404}))
	equal(t, passing(failures.Middleware(hello), "/"), 6)
	passing(failures.Middleware(http.NotFoundHandler()), "/")
	equal(t, passing(failures.Middleware(hello), "/"), 0)

	pair := rules.Route("/pair", "1/h", penstock.WithField("key", []string{"ip", "var:user"}),
		penstock.WithVariables(func(request *http.Request) map[string]string {
			return map[string]string{"user": request.FormValue("user")}
		})).Middleware(hello)
	equal(t, passing(pair, "/?user=ann")+passing(pair, "/?user=bob"), 2)
}

func TestARouteSeesAVariableThatWasSetBeforeIt(t *testing.T) {
	rules := newRules(t)
	limited := rules.Route("/", "1/h", penstock.WithField("key", "var:user")).Middleware(hello)
	app := rules.Middleware(http.HandlerFunc(func(writer http.ResponseWriter, request *http.Request) {
		penstock.SetVariable(request, "user", request.FormValue("user"))
		limited.ServeHTTP(writer, request)
	}))
	equal(t, passing(app, "/?user=ann")+passing(app, "/?user=bob"), 2)
}

func TestOneLimitForTwoKeysAppliesToBoth(t *testing.T) {
	rules := newRules(t)
	byUser, byTeam := rules.Route("/", "2/h", penstock.WithKey(query("user"))), rules.Route("/", "2/h", penstock.WithKey(query("team")))
	app := byUser.Middleware(byTeam.Middleware(byTeam.Middleware(hello)))
	equal(t, passing(app, "/?user=ann&team=red"), 2)
	equal(t, passing(app, "/?user=bob&team=red"), 0)
	equal(t, passing(app, "/?user=bob&team=blue"), 2)
	equal(t, passing(app, "/?user=red&team=ann"), 2)
	contains(t, get(app, "/?user=cat&team=red").Header().Get("RateLimit"), `"/#2";r=0`)

	rebuilt := rules.Route("/", "2/h", penstock.WithKey(query("user"))).Middleware(
		rules.Route("/", "2/h", penstock.WithKey(query("team"))).Middleware(hello))
	equal(t, passing(rebuilt, "/?user=ann&team=new")+passing(rebuilt, "/?user=new&team=red"), 0)

	named := func(part string) *penstock.Route {
		return rules.Route("/", "2/h", penstock.WithName("both"), penstock.WithKey(query(part)))
	}
	app = named("user").Middleware(named("team").Middleware(hello))
	equal(t, passing(app, "/?user=ann&team=red"), 2)
	equal(t, passing(app, "/?user=bob&team=red"), 0)
}

func TestARoutesRefusalGivesBackWhatTheFileTook(t *testing.T) {
	rules := load(t, rulesFile(t, fourAnHour+"\nx_ratelimit_headers: true"))
	app := rules.Middleware(rules.Route("/a", "1/h").Middleware(hello))
	allowed, refused := get(app, "/a").Header(), get(app, "/a").Header()
	equal(t, len(allowed.Values("RateLimit")), 2)
	equal(t, fmt.Sprint(allowed.Values("X-RateLimit-Limit")), "[1]")
	equal(t, len(refused.Values("RateLimit")), 1)
	equal(t, passing(app, "/a"), 0)
	loose := rules.Middleware(rules.Route("/b", "9/h").Middleware(hello))
	equal(t, fmt.Sprint(get(loose, "/b").Header().Values("X-RateLimit-Limit")), "[4]")
	equal(t, passing(loose, "/b"), 2)
}

func TestTheAppWritesTheRefusal(t *testing.T) {
	saying := func(who string) penstock.Option {
		return penstock.WithRefusalHandler(func(writer http.ResponseWriter, request *http.Request, refusal penstock.Refusal) {
			decision, _ := penstock.FromContext(request.Context())
			writer.WriteHeader(http.StatusTeapot)
			fmt.Fprint(writer, who, " ", refusal.Status, " ", refusal.Rule, " ", refusal.RetryAfter.Round(time.Hour), " ",
				decision.Rules[refusal.Rule].Limited)
		})
	}
	rules := load(t, rulesFile(t, "[{name: site, limit: 1/h}]"), saying("app"))
	for want, limited := range map[string]http.Handler{
		"app 429 site 1h0m0s true": rules.Middleware(hello),
		"app 429 /a 1h0m0s true":   rules.Route("/a", "1/h").Middleware(hello),
		"own 429 /b 1h0m0s true":   rules.Route("/b", "1/h", saying("own")).Middleware(hello),
	} {
		equal(t, get(limited, "/").Code, http.StatusOK)
		refused := get(limited, "/")
		equal(t, refused.Code, http.StatusTeapot)
		equal(t, refused.Body.String(), want)
		equal(t, refused.Header().Get("Retry-After") != "", true)
	}
}

// echos has the method by which the middleware knows Echo's writer.
type echos struct{ http.ResponseWriter }

func (echos) Before(func()) {}

func TestAHandlerOfEchosThatWritesNothingFreesItsSlot(t *testing.T) {
	limited := newRules(t).Route("/", "1 concurrent", penstock.WithWait(20*time.Second)).Middleware(hello)
	limited.ServeHTTP(echos{httptest.NewRecorder()}, httptest.NewRequest("GET", "/", nil))
	equal(t, get(limited, "/").Code, http.StatusOK)
}

func TestAWrongRouteIsReportedAtOnce(t *testing.T) {
	rules := newRules(t)
	errorOf := func(_ any, err error) error { return err }
	for cause, err := range map[string]error{
		"fortnight":    errorOf(rules.AddRoute("/", "1/fortnight")),
		"POST /login":  errorOf(rules.AddRoute("5 per minute", "/login")),
		"not of Route": errorOf(rules.AddRoute("/", "1/h", penstock.WithStore("memory:"))),
		"WithKey":      errorOf(penstock.NewRules("a", penstock.WithKey(query("a")))),
		"cots":         errorOf(rules.AddRoute("/", "1/h", penstock.WithField("cots", 1))),
		"json":         errorOf(rules.AddRoute("/", "1/h", penstock.WithField("cost", hello))),
		"second Route": errorOf(rules.AddRoute("/", "1/h", penstock.WithField("limit", "2/h"))),
		"app's name":   errorOf(penstock.NewRules("")),
	} {
		fails(t, err, penstock.ErrInvalid)
		contains(t, err.Error(), cause)
	}
	defer func() { fails(t, recover().(error), penstock.ErrInvalid) }()
	rules.Route("/", "auto")
}
