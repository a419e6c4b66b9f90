package penstock

// #include "bridge.h"
import "C"

import (
	"log"
	"net/http"
	"path/filepath"
	"runtime/cgo"
	"time"
)

// WithLogger sends all of the rules' log to a logger. Without it, warnings and errors go to the
// standard logger, and refusals are not logged.
func WithLogger(logger *log.Logger) Option {
	return func(s *settings) { s.logger, s.logRefusals = logger, true }
}

// WithVariables supplies the values of the rules' var:NAME sources, such as the signed-in user.
func WithVariables(variables func(*http.Request) map[string]string) Option {
	return func(s *settings) { s.variables = variables }
}

// Rules is a rules file and its open store.
type Rules struct {
	handle    *C.penstock_rules
	origin    string // the same for all that load one file with one WithStore
	variables func(*http.Request) map[string]string
	uses      *uses
	freed     chan struct{}
}

//export penstockLog
func penstockLog(settingsHandle C.uintptr_t, level C.int, line *C.char) {
	s := cgo.Handle(settingsHandle).Value().(settings)
	if s.logger != nil && (s.logRefusals || level != C.PENSTOCK_LOG_REFUSAL) {
		s.logger.Print("penstock: ", C.GoString(line))
	}
}

// LoadRules reads a rules file, and opens its store. Close the rules when you no longer need them.
func LoadRules(path string, options ...Option) (*Rules, error) {
	s := settingsOf(options)
	if s.name != "" {
		return nil, invalid("WithName is an option of Open, not of LoadRules")
	}
	path, err := filepath.Abs(path)
	if err == nil {
		err = checkTexts(path, s.store)
	}
	if err == nil {
		err = openWakeups()
	}
	if err != nil {
		return nil, err
	}
	cPath, cStore, settingsHandle := cString(path), cString(s.store), cgo.NewHandle(s)
	defer free(cPath)
	defer free(cStore)
	var failure C.penstock_error
	handle := C.bridge_load_rules(cPath, cStore, C.uintptr_t(settingsHandle), &failure)
	if handle == nil {
		settingsHandle.Delete()
		return nil, errorOf(&failure)
	}
	r := &Rules{handle, realPath(path) + "\x00" + s.store, s.variables, &uses{}, make(chan struct{})}
	r.uses.free = func() {
		close(r.freed)
		C.penstock_rules_close(handle)
		settingsHandle.Delete()
	}
	// A reload can take seconds, and must not delay a renewal.
	go r.repeat(func() time.Duration {
		return time.Duration(C.penstock_rules_tick(handle)) * time.Millisecond
	})
	go r.repeat(func() time.Duration {
		C.penstock_rules_reload_if_changed(handle, nil)
		return 200 * time.Millisecond
	})
	return r, nil
}

func realPath(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return path
}

func (r *Rules) begin() bool { return r != nil && r.uses != nil && r.uses.begin() }

func (r *Rules) repeat(task func() time.Duration) {
	for r.begin() {
		timer := time.NewTimer(task())
		r.uses.end()
		select {
		case <-timer.C:
		case <-r.freed:
			timer.Stop()
		}
	}
}

// Reload reads the file again. If it is wrong, the old rules stay in force.
func (r *Rules) Reload() error {
	if !r.begin() {
		return ErrClosed
	}
	defer r.uses.end()
	var failure C.penstock_error
	if C.penstock_rules_reload(r.handle, &failure) != C.PENSTOCK_OK {
		return errorOf(&failure)
	}
	return nil
}

// Metrics gives this process's counters and the store's, in Prometheus's text format.
func (r *Rules) Metrics() string {
	if !r.begin() {
		return ""
	}
	defer r.uses.end()
	text := C.bridge_metrics(r.handle)
	defer free(text)
	return C.GoString(text)
}

// Close frees the rules once the requests in flight have ended. Later requests get 503.
func (r *Rules) Close() error {
	if r.begin() {
		r.uses.close()
		r.uses.end()
	}
	return nil
}
