//go:build cgo && linux && !386 && !arm

package penstock

// #include "bridge.h"
import "C"

import (
	"context"
	"os"
	"sync"
	"time"
	"unsafe"
)

// The library asks for the next step of a wait by writing its token into a pipe. So a goroutine
// that waits, or awaits Redis, occupies no thread.
var wakeups struct {
	sync.Mutex
	isOpen    bool
	lastToken C.uintptr_t
	sleepers  map[C.uintptr_t]chan struct{}
}

// A pipe holds at least this much, so no token was lost if less was in it.
const pipeMinBytes = 4096

func openWakeups() error {
	wakeups.Lock()
	defer wakeups.Unlock()
	if wakeups.isOpen {
		return nil
	}
	descriptor, err := C.bridge_open_wakeups()
	if descriptor < 0 {
		return os.NewSyscallError("pipe2", err)
	}
	wakeups.isOpen, wakeups.sleepers = true, map[C.uintptr_t]chan struct{}{}
	go readWakeups(os.NewFile(uintptr(descriptor), "penstock's wake-ups"))
	return nil
}

func readWakeups(pipe *os.File) {
	tokens := make([]C.uintptr_t, 8192)
	tokenSize := int(unsafe.Sizeof(tokens[0]))
	bytes := unsafe.Slice((*byte)(unsafe.Pointer(&tokens[0])), len(tokens)*tokenSize)
	for size, err := pipe.Read(bytes); err == nil; size, err = pipe.Read(bytes) {
		wakeups.Lock()
		for _, token := range tokens[:size/tokenSize] {
			signal(wakeups.sleepers[token])
		}
		if size >= pipeMinBytes {
			for _, sleeper := range wakeups.sleepers {
				signal(sleeper)
			}
		}
		wakeups.Unlock()
	}
}

func signal(sleeper chan struct{}) {
	select {
	case sleeper <- struct{}{}:
	default:
	}
}

func newToken() C.uintptr_t {
	wakeups.Lock()
	defer wakeups.Unlock()
	wakeups.lastToken++
	return wakeups.lastToken
}

// complete calls step until it reports the end, and sleeps between the calls for at most the
// milliseconds that it returns, or without limit if those are negative.
func complete(ctx context.Context, token C.uintptr_t, step func() (done bool, timeoutMs C.int)) error {
	if done, _ := step(); done {
		return nil
	}
	woken := make(chan struct{}, 1)
	wakeups.Lock()
	wakeups.sleepers[token] = woken
	wakeups.Unlock()
	defer func() {
		wakeups.Lock()
		defer wakeups.Unlock()
		delete(wakeups.sleepers, token)
	}()
	for ctx.Err() == nil {
		done, timeoutMs := step()
		if done {
			return nil
		}
		timeout := time.Duration(timeoutMs) * time.Millisecond
		if timeoutMs < 0 {
			timeout = Never
		}
		timer := time.NewTimer(timeout)
		select {
		case <-woken:
		case <-timer.C:
		case <-ctx.Done():
		}
		timer.Stop()
	}
	return ctx.Err()
}
