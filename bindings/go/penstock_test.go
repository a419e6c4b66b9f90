package penstock_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	penstock "penstock/bindings/go"
)

var background = context.Background()

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func fails(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got the error %v, want %v", err, want)
	}
}

type opener func(limit string) *penstock.Limiter

// TEST_IN_REDIS is the URL of a Redis to test on as well.
func onEachStore(t *testing.T, test func(t *testing.T, open opener)) {
	stores := map[string]string{"memory": "memory:", "file": "file:" + t.TempDir() + "/state?size=1MiB"}
	if url := os.Getenv("TEST_IN_REDIS"); url != "" {
		stores["redis"] = url
	}
	for name, url := range stores {
		url := url
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, func(limit string) *penstock.Limiter {
				limiter := must(penstock.Open(limit, penstock.WithStore(url), penstock.WithName(t.Name()+limit)))
				t.Cleanup(func() { limiter.Close() })
				return limiter
			})
		})
	}
}

func within(t *testing.T, timeout time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(background, timeout)
	t.Cleanup(cancel)
	return ctx
}

func TestOperations(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		l := open("10/h sliding-log")
		first := must(l.Take(background, "k", 6))
		equal(t, first.Remaining, 4)
		equal(t, l.Allow("k"), true)
		equal(t, must(l.Peek(background, "k", 4)).RetryAfter.Round(time.Minute), time.Hour)
		equal(t, must(l.Take(background, "k", 1<<64-1)).RetryAfter, penstock.Never)
		equal(t, must(l.RefundTake(background, "k", 6, first)).Remaining, 9)
		equal(t, must(l.Charge(background, "k", 12)).Allowed, false)
		equal(t, must(l.Refund(background, "k", 5)).Remaining, 2)
		equal(t, must(l.Ban(background, "k", time.Hour)).Banned, true)
		equal(t, must(l.Peek(background, "k", 1)).BannedFor.Round(time.Minute), time.Hour)
		equal(t, l.Allow("k"), false)
		equal(t, must(l.Unban(background, "k")).Remaining, 2)
		equal(t, must(l.Reset(background, "k")).Found, true)
		fails(t, l.SetLimit("20/h sliding-log"), nil)
		equal(t, must(l.Take(background, "", 1)).Remaining, 19)
		fails(t, l.Clear(), nil)
		equal(t, must(l.Peek(background, "", 1)).Remaining, 20)
		fails(t, l.Health(), nil)
	})
}

func TestAGroupIsAllOrNothing(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		site := open("5/h")
		group := penstock.Group{{Limiter: site, Cost: 2}, {Limiter: open("1/h"), Key: "ann", Cost: 1}}
		equal(t, must(group.Take(background)).Allowed, true)
		refused := must(group.Take(background))
		equal(t, [3]bool{refused.Allowed, refused.Each[0].Allowed, refused.Each[1].Allowed}, [3]bool{false, true, false})
		equal(t, must(site.Peek(background, "", 1)).Remaining, 3)
	})
}

func TestGoroutinesAdmitExactlyTheLimit(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		l := open("700/366d")
		var passed atomic.Int64
		var all sync.WaitGroup
		for i := 0; i < 2000; i++ {
			all.Add(1)
			go func() {
				defer all.Done()
				if l.Allow("k") {
					passed.Add(1)
				}
			}()
		}
		all.Wait()
		equal(t, passed.Load(), 700)
	})
}

func TestAWaitThatFailsSpendsNothing(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		l := open("2/h")
		fails(t, l.Wait(background, "k"), nil)
		fails(t, l.WaitN(within(t, time.Minute), "k", 2), context.DeadlineExceeded)
		fails(t, l.WaitN(background, "k", 3), penstock.ErrTooCostly)
		ctx, cancel := context.WithCancel(background)
		time.AfterFunc(50*time.Millisecond, cancel)
		fails(t, l.WaitN(ctx, "k", 2), context.Canceled)
		fails(t, l.Wait(ctx, "k"), context.Canceled)
		time.AfterFunc(50*time.Millisecond, func() { must(l.Refund(background, "k", 1)) })
		fails(t, l.WaitN(background, "k", 2), nil)
	})
}

func TestCloseEndsThousandsOfWaitsThatHoldNoThreads(t *testing.T) {
	l := must(penstock.Open("1/h"))
	l.Allow("k")
	ended := make(chan error)
	for i := 0; i < 12000; i++ {
		go func() { ended <- l.Wait(background, "k") }()
	}
	time.Sleep(300 * time.Millisecond)
	runtime.GC()
	l.Close()
	for i := 0; i < 12000; i++ {
		fails(t, <-ended, penstock.ErrClosed)
	}
	equal(t, l.Allow("other"), false)
	fails(t, l.Close(), nil)
}

func TestAHoldOutlastsItsLease(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		l := open("1 concurrent lease 900ms")
		release := must(l.Hold(background, "k"))
		_, err := l.Hold(within(t, 1500*time.Millisecond), "k")
		fails(t, err, context.DeadlineExceeded)
		release()
		release()
		taken := must(l.Take(background, "k", 1))
		equal(t, must(l.Renew(background, "k", taken.Lease)), true)
		equal(t, must(l.Release(background, "k", taken.Lease)), true)
		equal(t, must(l.Renew(background, "k", taken.Lease)), false)
		equal(t, l.Allow("k"), false)
		fails(t, l.Wait(background, "k"), penstock.ErrInvalid)
	})
}

func TestMistakesAreErrors(t *testing.T) {
	l := must(penstock.Open("1/s"))
	errorOf := func(_ any, err error) error { return err }
	wrongRules := filepath.Join(t.TempDir(), "rules.yaml")
	fails(t, os.WriteFile(wrongRules, []byte("rules: [{name: a}]"), 0o600), nil)
	for cause, err := range map[string]error{
		"fortnight":     errorOf(penstock.Open("1/fortnight")),
		"NUL":           errorOf(penstock.Open("1/s\x00")),
		"memory:":       errorOf(penstock.Open("1/s", penstock.WithStore("nowhere"))),
		"rules.yaml:1:": errorOf(penstock.LoadRules(wrongRules)),
		"not of Open":   errorOf(penstock.Open("1/s", penstock.WithLogger(nil))),
		"WithName":      errorOf(penstock.LoadRules(wrongRules, penstock.WithName("a"))),
		"1 to 64":       errorOf(make(penstock.Group, 65).Take(background)),
		"store":         errorOf(penstock.Group{{Limiter: l}, {Limiter: must(penstock.Open("1/s"))}}.Take(background)),
		"argument":      errorOf(l.Ban(background, "k", -time.Second)),
	} {
		fails(t, err, penstock.ErrInvalid)
		if !strings.Contains(err.Error(), cause) {
			t.Errorf("%q lacks %q", err, cause)
		}
	}
	fails(t, errorOf(penstock.Group{{}}.Take(background)), penstock.ErrClosed)
	fails(t, new(penstock.Limiter).Wait(background, "k"), penstock.ErrClosed)
	fails(t, new(penstock.Rules).Reload(), penstock.ErrClosed)
}

func TestAllowDoesNotAllocate(t *testing.T) {
	l := must(penstock.Open("1000/s"))
	equal(t, testing.AllocsPerRun(1000, func() { l.Allow("alice") }), 0)
}

func TestTransportBacksOff(t *testing.T) {
	for _, retryAfter := range []string{"120", "1e300", time.Now().Add(time.Hour).UTC().Format(http.TimeFormat)} {
		server := httptest.NewServer(http.HandlerFunc(func(writer http.ResponseWriter, request *http.Request) {
			writer.Header().Set("Retry-After", request.URL.Query().Get("after"))
		}))
		defer server.Close()
		l := must(penstock.Open("1 concurrent"))
		client := http.Client{Transport: &penstock.Transport{Limiter: l}, Timeout: 300 * time.Millisecond}
		for _, after := range []string{"", "soon", strings.ReplaceAll(retryAfter, " ", "+")} {
			must(client.Get(server.URL + "?after=" + after)).Body.Close()
		}
		_, err := client.Get(server.URL)
		fails(t, err, context.DeadlineExceeded)
		equal(t, must(l.Peek(background, "127.0.0.1", 1)).RetryAfter <= time.Hour, true)
	}
}
