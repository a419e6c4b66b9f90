package penstock

import (
	"context"
	"io"
	"net/http"
	"strconv"
	"time"
)

// Transport makes an http.Client wait its turn under a limit, for each host. If a response has
// Retry-After, every process that shares the limit waits that long. It retries nothing.
type Transport struct {
	Limiter    *Limiter
	Base       http.RoundTripper // http.DefaultTransport if nil
	MaxBackOff time.Duration     // an hour if 0
}

// RoundTrip implements http.RoundTripper. Under a cap, the slot is held until the body is closed.
func (t *Transport) RoundTrip(request *http.Request) (*http.Response, error) {
	key, base := request.URL.Hostname(), t.Base
	release, err := t.Limiter.Hold(request.Context(), key)
	if err != nil {
		if request.Body != nil {
			request.Body.Close()
		}
		return nil, err
	}
	if base == nil {
		base = http.DefaultTransport
	}
	response, err := base.RoundTrip(request)
	if err != nil {
		release()
		return nil, err
	}
	if pause := t.backOff(response.Header.Get("Retry-After")); pause > 0 {
		// The caller needs the response, even if the store cannot record this.
		_, _ = t.Limiter.Ban(context.Background(), key, pause)
	}
	body := &releasingBody{response.Body, release}
	if writer, isUpgraded := response.Body.(io.Writer); isUpgraded {
		response.Body = struct {
			io.ReadCloser
			io.Writer
		}{body, writer}
	} else {
		response.Body = body
	}
	return response, nil
}

func (t *Transport) backOff(retryAfter string) time.Duration {
	most := t.MaxBackOff
	if most == 0 {
		most = time.Hour
	}
	seconds, err := strconv.ParseFloat(retryAfter, 64)
	if date, dateErr := http.ParseTime(retryAfter); dateErr == nil {
		seconds, err = time.Until(date).Seconds(), nil
	}
	switch {
	case err != nil || !(seconds > 0):
		return 0
	case seconds > most.Seconds():
		return most
	}
	return time.Duration(seconds * float64(time.Second))
}

type releasingBody struct {
	io.ReadCloser
	release func()
}

func (b *releasingBody) Close() error {
	defer b.release()
	return b.ReadCloser.Close()
}
