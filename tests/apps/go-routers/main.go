// go-routers ADDRESS serves Gin under /gin, and chi under /chi, with the rules file that RULES names.
// It builds without modules, against Debian's packages of the two.
package main

import (
	"io"
	"log"
	"net/http"
	"os"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi"
	"github.com/go-chi/chi/middleware"

	"penstock"
)

func ginApp(rules *penstock.Rules) http.Handler {
	app := gin.New()
	app.GET("/gin/stream", func(c *gin.Context) {
		c.Stream(func(writer io.Writer) bool {
			io.WriteString(writer, ".")
			c.Writer.Flush()
			<-c.Writer.CloseNotify()
			return false
		})
	})
	return rules.Middleware(app)
}

func chiApp(rules *penstock.Rules) http.Handler {
	app := chi.NewRouter()
	app.Use(middleware.RealIP, rules.Middleware)
	app.Route("/chi", func(router chi.Router) {
		router.Use(rules.Middleware)
		router.Get("/", func(http.ResponseWriter, *http.Request) {})
	})
	return app
}

func main() {
	rules, err := penstock.LoadRules(os.Getenv("RULES"))
	if err != nil {
		log.Fatal(err)
	}
	http.Handle("/gin/", ginApp(rules))
	http.Handle("/chi/", chiApp(rules))
	log.Fatal(http.ListenAndServe(os.Args[1], nil))
}
