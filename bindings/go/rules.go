package penstock

import (
	"net/http"
	"path/filepath"
	"time"
)

// Rules is an app's rules and their open store: those of a file, if it has one, and of its routes.
type Rules struct {
	handle    rulesHandle
	origin    string // the same for all that have one file or app, and one WithStore
	variables func(*http.Request) map[string]string
	refuse    RefusalHandler
	uses      *uses
	freed     chan struct{}
}

// LoadRules reads a rules file, and opens its store. Close the rules when you no longer need them.
func LoadRules(path string, options ...Option) (*Rules, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	return newRules("LoadRules", path, "", options)
}

// NewRules is for an app that has no rules file, and writes its limits with Route. The default
// store is named after the app, so its processes share it, and `penstock top --app NAME` finds it.
func NewRules(app string, options ...Option) (*Rules, error) {
	if app == "" {
		return nil, invalid("NewRules needs the app's name, which its store is named after")
	}
	return newRules("NewRules", "", app, options)
}

func newRules(call, path, app string, options []Option) (*Rules, error) {
	s, err := settingsOf(call, forRules, options)
	if err == nil {
		err = checkTexts(path, app)
	}
	var handle rulesHandle = offRules{}
	if err == nil && !s.isOff {
		handle, err = openRules(path, app, s)
	}
	if err != nil {
		return nil, err
	}
	origin := realPath(path) + "\x00" + app + "\x00" + s.store
	r := &Rules{handle, origin, s.variables, s.refuse, &uses{}, make(chan struct{})}
	r.uses.free = func() {
		close(r.freed)
		handle.free()
	}
	if !s.isOff {
		// A reload can take seconds, and must not delay a renewal.
		go r.repeat(handle.tick)
		go r.repeat(func() time.Duration {
			handle.reloadIfChanged()
			return 200 * time.Millisecond
		})
	}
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
	return r.handle.reload()
}

// Clear forgets the counts and bans of all the rules, in every process that shares the store. It is
// for tests.
func (r *Rules) Clear() error {
	if !r.begin() {
		return ErrClosed
	}
	defer r.uses.end()
	return r.handle.clear()
}

// Metrics gives this process's counters and the store's, in Prometheus's text format.
func (r *Rules) Metrics() string {
	if !r.begin() {
		return ""
	}
	defer r.uses.end()
	return r.handle.metrics()
}

// Close frees the rules once the requests in flight have ended. Later requests get 503.
func (r *Rules) Close() error {
	if r.begin() {
		r.uses.close()
		r.uses.end()
	}
	return nil
}
