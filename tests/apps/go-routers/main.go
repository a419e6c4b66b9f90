//go:build ignore

// go-routers ADDRESS serves Gin under /gin, chi under /chi and Echo under /echo, with the rules file
// that RULES names, or else as the app "routers". It builds without modules, against Debian's packages.
package main

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"os"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi"
	"github.com/go-chi/chi/middleware"
	"github.com/labstack/echo"

	penstock "penstock/bindings/go"
)

// login allows two wrong passwords for each user.
func login(rules *penstock.Rules, pattern string) *penstock.Route {
	return rules.Route(pattern, "2/h", penstock.WithField("count_on", []int{http.StatusUnauthorized}),
		penstock.WithKey(func(request *http.Request) string { return request.FormValue("user") }))
}

func remaining(request *http.Request) string {
	decision, _ := penstock.FromContext(request.Context())
	return fmt.Sprint(decision.Remaining)
}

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
	app.GET("/gin/items/:id", penstock.Gin[*gin.Context](rules.Route("GET /gin/items/:id", "3/h")), func(c *gin.Context) {
		c.String(http.StatusOK, remaining(c.Request))
	})
	app.POST("/gin/login", penstock.Gin[*gin.Context](login(rules, "POST /gin/login")), func(c *gin.Context) {
		if c.PostForm("password") != "right" {
			c.Status(http.StatusUnauthorized)
		}
	})
	return rules.Middleware(app)
}

func chiApp(rules *penstock.Rules) http.Handler {
	app := chi.NewRouter()
	app.Use(middleware.RealIP, rules.Middleware)
	app.Route("/chi", func(router chi.Router) {
		router.Use(rules.Middleware)
		router.Get("/", func(http.ResponseWriter, *http.Request) {})
		router.With(rules.Route("GET /chi/items/{id}", "3/h").Middleware).Get("/items/{id}", func(w http.ResponseWriter, r *http.Request) {
			io.WriteString(w, remaining(r))
		})
		router.With(login(rules, "POST /chi/login").Middleware).Post("/login", func(w http.ResponseWriter, r *http.Request) {
			if r.PostFormValue("password") != "right" {
				w.WriteHeader(http.StatusUnauthorized)
			}
		})
	})
	return app
}

func echoApp(rules *penstock.Rules) http.Handler {
	app := echo.New()
	app.GET("/echo/items/:id", func(c echo.Context) error {
		return c.String(http.StatusOK, remaining(c.Request()))
	}, echo.WrapMiddleware(rules.Route("GET /echo/items/:id", "3/h").Middleware))
	app.POST("/echo/login", func(c echo.Context) error {
		if c.FormValue("password") != "right" {
			return echo.ErrUnauthorized
		}
		return c.NoContent(http.StatusOK)
	}, echo.WrapMiddleware(login(rules, "POST /echo/login").Middleware))
	return rules.Middleware(app)
}

func main() {
	open, name := penstock.LoadRules, os.Getenv("RULES")
	if name == "" {
		open, name = penstock.NewRules, "routers"
	}
	rules, err := open(name)
	if err != nil {
		log.Fatal(err)
	}
	http.Handle("/gin/", ginApp(rules))
	http.Handle("/chi/", chiApp(rules))
	http.Handle("/echo/", echoApp(rules))
	log.Fatal(http.ListenAndServe(os.Args[1], nil))
}
