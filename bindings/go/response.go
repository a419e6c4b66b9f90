package penstock

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
)

// response notes how the handler's response began. It has every optional method of net/http's own
// writers but those that http.ResponseController finds through Unwrap.
type response struct {
	http.ResponseWriter
	ctx    context.Context // the request's
	status int
	noted  func(status int) // may be nil

	measured    func(piece []byte, isLast bool) []byte // gives what to send; nil unless its cost is in there
	mayShorten  bool
	isAbandoned bool // its client left before it began, so its error must not make it free
}

// find gives the outermost writer that is a T, looking through Unwrap as http.ResponseController does.
func find[T any](writer http.ResponseWriter) (found T, ok bool) {
	for {
		if found, ok = writer.(T); ok {
			return found, true
		}
		wrapper, isWrapper := writer.(interface{ Unwrap() http.ResponseWriter })
		if !isWrapper {
			return found, false
		}
		writer = wrapper.Unwrap()
	}
}

func (r *response) note(status int) {
	if r.status == 0 && (status >= http.StatusOK || status == http.StatusSwitchingProtocols) {
		r.status = status
		r.isAbandoned = r.measured != nil && r.ctx.Err() == context.Canceled
		if r.mayShorten {
			r.Header().Del("Content-Length")
		}
		if r.noted != nil {
			r.noted(status)
		}
	}
}

// reportedStatus is 0 if there was no response.
func (r *response) reportedStatus() int {
	if r.isAbandoned {
		return 0
	}
	return r.status
}

func (r *response) Unwrap() http.ResponseWriter { return r.ResponseWriter }

func (r *response) WriteHeader(status int) {
	r.note(status)
	r.ResponseWriter.WriteHeader(status)
}

func (r *response) Write(bytes []byte) (int, error) {
	r.note(http.StatusOK)
	if r.measured == nil {
		return r.ResponseWriter.Write(bytes)
	}
	if _, err := r.ResponseWriter.Write(r.measured(bytes, false)); err != nil {
		return 0, err
	}
	return len(bytes), nil
}

// end is for a handler that has returned, which it also does when its client leaves.
func (r *response) end() {
	if r.measured != nil && r.ctx.Err() == nil {
		if rest := r.measured(nil, true); len(rest) > 0 {
			_, _ = r.ResponseWriter.Write(rest)
		}
	}
}

func (r *response) WriteString(text string) (int, error) {
	if r.measured != nil {
		return r.Write([]byte(text))
	}
	r.note(http.StatusOK)
	return io.WriteString(r.ResponseWriter, text)
}

func (r *response) ReadFrom(reader io.Reader) (int64, error) {
	if r.measured != nil {
		return io.Copy(struct{ io.Writer }{r}, reader)
	}
	r.note(http.StatusOK)
	return io.Copy(r.ResponseWriter, reader)
}

func (r *response) Flush() { _ = r.FlushError() }

func (r *response) FlushError() error {
	for writer := r.ResponseWriter; ; {
		switch w := writer.(type) {
		case interface{ FlushError() error }:
			r.note(http.StatusOK)
			return w.FlushError()
		case http.Flusher:
			r.note(http.StatusOK)
			w.Flush()
			return nil
		case interface{ Unwrap() http.ResponseWriter }:
			writer = w.Unwrap()
		default:
			return http.ErrNotSupported
		}
	}
}

func (r *response) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	hijacker, ok := find[http.Hijacker](r.ResponseWriter)
	if !ok {
		return nil, nil, http.ErrNotSupported
	}
	connection, buffers, err := hijacker.Hijack()
	if err == nil {
		r.note(http.StatusSwitchingProtocols)
	}
	return connection, buffers, err
}

func (r *response) Push(target string, options *http.PushOptions) error {
	if pusher, ok := find[http.Pusher](r.ResponseWriter); ok {
		return pusher.Push(target, options)
	}
	return http.ErrNotSupported
}

// CloseNotify is deprecated in net/http, but Gin's Stream panics without it.
func (r *response) CloseNotify() <-chan bool {
	if notifier, ok := find[http.CloseNotifier](r.ResponseWriter); ok {
		return notifier.CloseNotify()
	}
	closed := make(chan bool, 1)
	if done := r.ctx.Done(); done != nil {
		go func() {
			<-done
			closed <- true
		}()
	}
	return closed
}
