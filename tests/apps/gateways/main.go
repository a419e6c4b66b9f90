// gateway PORT
package main

import (
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"time"

	"penstock"
)

func main() {
	rules, err := penstock.LoadRules(os.Getenv("RULES"))
	if err != nil {
		log.Fatal(err)
	}
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: "127.0.0.1:" + os.Getenv("MODEL")})
	proxy.FlushInterval = -1
	limited := rules.Middleware(http.HandlerFunc(func(writer http.ResponseWriter, request *http.Request) {
		proxy.ServeHTTP(writer, request)
		if request.Header.Get("X-End-Late") != "" {
			time.Sleep(200 * time.Millisecond)
		}
	}))
	log.Fatal(http.ListenAndServe("127.0.0.1:"+os.Args[1], http.HandlerFunc(func(writer http.ResponseWriter, request *http.Request) {
		if request.Header.Get("X-Parse") != "" {
			_ = request.ParseForm()
			request.ContentLength = 0
		}
		limited.ServeHTTP(writer, request)
	})))
}
