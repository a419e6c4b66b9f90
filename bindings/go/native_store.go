//go:build cgo && linux && !386 && !arm

package penstock

// #include <limits.h>
// #include "bridge.h"
import "C"

import (
	"os"
	"sync"
)

type storeID struct{ url, folder string }

type store struct {
	id       storeID
	handle   *C.penstock_store
	limiters int
}

// Limiters that name one URL get one store, so that they can form a group.
var stores = struct {
	sync.Mutex
	byID map[storeID]*store
}{byID: map[storeID]*store{}}

func openStore(url string) (*store, error) {
	id := storeID{url: url}
	text := cString(url)
	defer free(text)
	var path [C.PATH_MAX]C.char
	if C.penstock_store_url_path(text, &path[0], C.PATH_MAX) && path[0] != '/' {
		id.folder, _ = os.Getwd() // Without one, opening fails too.
	}
	stores.Lock()
	defer stores.Unlock()
	s := stores.byID[id]
	if s == nil {
		s = &store{id: id}
		var failure C.penstock_error
		s.handle = C.penstock_store_open_any(text, nil, &failure)
		if s.handle == nil {
			return nil, errorOf(&failure)
		}
		stores.byID[id] = s
	}
	s.limiters++
	return s, nil
}

func (s *store) release() {
	if s == nil {
		return
	}
	stores.Lock()
	defer stores.Unlock()
	if s.limiters--; s.limiters == 0 {
		delete(stores.byID, s.id)
		C.penstock_store_close(s.handle)
	}
}
