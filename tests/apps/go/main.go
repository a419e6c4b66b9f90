// app serve ADDRESS runs the tests' app. app take STORE LIMIT COUNT prints how many takes passed.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	penstock "penstock/bindings/go"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func number(request *http.Request, header string, otherwise int) int {
	if value, err := strconv.Atoi(request.Header.Get(header)); err == nil {
		return value
	}
	return otherwise
}

var kept = make(chan context.Context, 1)

func fieldsOf(rule penstock.RuleDecision) map[string]any {
	fields := map[string]any{"plan": nil, "remaining": nil, "currency": nil}
	if rule.Plan != "" {
		fields["plan"] = rule.Plan
	}
	if rule.Limited {
		fields["remaining"] = rule.Remaining
	}
	if rule.Currency != "" {
		fields["currency"] = rule.Currency
	}
	return fields
}

func decisionOf(request *http.Request) map[string]any {
	ctx := request.Context()
	if request.Header.Get("X-Keep") != "" {
		kept <- ctx
		return nil
	}
	if request.URL.Path == "/kept-decision" {
		ctx = <-kept
	}
	decision, _ := penstock.FromContext(ctx)
	fields, rules := fieldsOf(decision.RuleDecision), map[string]any{}
	for name, rule := range decision.Rules {
		rules[name] = fieldsOf(rule)
	}
	fields["customer"], fields["rules"] = decision.Customer, rules
	return fields
}

func respond(writer http.ResponseWriter, request *http.Request) {
	switch request.URL.Path {
	case "/decision", "/free/decision", "/kept-decision":
		fmt.Fprintf(writer, "%s", must(json.Marshal(decisionOf(request))))
	case "/fail":
		panic("the handler failed")
	case "/wait":
		mark := must(os.OpenFile(request.Header.Get("X-Mark"), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600))
		defer mark.Close()
		fmt.Fprintln(mark, os.Getpid())
		for _, err := os.Stat(mark.Name()); err == nil; _, err = os.Stat(mark.Name()) {
			time.Sleep(10 * time.Millisecond)
		}
	case "/stream":
		for i := 0; i < number(request, "X-Parts", 0) && request.Context().Err() == nil; i++ {
			fmt.Fprint(writer, ".")
			writer.(http.Flusher).Flush()
			time.Sleep(20 * time.Millisecond)
		}
		penstock.SetVariable(request, "used", request.Header.Get("X-Used"))
	default:
		body, _ := io.ReadAll(request.Body)
		writer.Header().Set("X-Used", request.Header.Get("X-Used"))
		writer.WriteHeader(number(request, "X-Status", http.StatusOK))
		fmt.Fprintf(writer, "%s", body)
	}
}

func variables(request *http.Request) map[string]string {
	return map[string]string{"user": request.Header.Get("Var-User"), "plan": request.Header.Get("Var-Plan")}
}

func serve(address string) {
	var lock sync.Mutex
	loaded := map[string]*penstock.Rules{}
	load := func(path string) *penstock.Rules {
		lock.Lock()
		defer lock.Unlock()
		if path == "" {
			path = os.Getenv("RULES")
		}
		if loaded[path] == nil {
			loaded[path] = must(penstock.LoadRules(path, penstock.WithVariables(variables)))
		}
		return loaded[path]
	}
	load("")
	log.Fatal(http.ListenAndServe(address, http.HandlerFunc(func(writer http.ResponseWriter, request *http.Request) {
		defer func() {
			if recover() != nil {
				writer.WriteHeader(http.StatusInternalServerError)
			}
		}()
		paths := strings.Split(request.Header.Get("X-Rules"), ",")
		if request.URL.Path == "/metrics" {
			fmt.Fprint(writer, load(paths[0]).Metrics())
			return
		}
		var handler http.Handler = http.HandlerFunc(respond)
		for i := len(paths) - 1; i >= 0; i-- {
			handler = load(paths[i]).Middleware(handler)
		}
		handler.ServeHTTP(writer, request)
	})))
}

func take(store, limit string, count int) {
	limiter, passed := must(penstock.Open(limit, penstock.WithStore(store))), 0
	for i := 0; i < count; i++ {
		if must(limiter.Take(context.Background(), "zoë", 1)).Allowed {
			passed++
		}
		time.Sleep(time.Millisecond)
	}
	fmt.Println(passed)
}

func main() {
	if os.Args[1] == "serve" {
		serve(os.Args[2])
	}
	take(os.Args[2], os.Args[3], must(strconv.Atoi(os.Args[4])))
}
