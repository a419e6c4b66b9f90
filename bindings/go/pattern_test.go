//go:build go1.22

//go:debug httpmuxgo121=0

package penstock_test

import (
	"net/http"
	"testing"

	penstock "penstock/bindings/go"
)

func TestARouteOfAMuxWithMethodsAndWildcards(t *testing.T) {
	mux := http.NewServeMux()
	byID := penstock.WithKey(func(request *http.Request) string { return request.PathValue("id") })
	mux.Handle(newRules(t).Route("GET /users/{id}", "2/h", byID).HandlerFunc(hello))
	equal(t, passing(mux, "/users/1")+passing(mux, "/users/2"), 4)
	contains(t, get(mux, "/users/3").Header().Get("RateLimit"), `"GET:/users/{id}";r=1`)
}
