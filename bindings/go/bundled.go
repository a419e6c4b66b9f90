//go:build cgo && linux && !386 && !arm && !penstock_system

package penstock

/*
#cgo CFLAGS: -I${SRCDIR}/../../include -include ${SRCDIR}/../../src/cgo.h
#cgo LDFLAGS: -lhiredis -lyaml -lcsv -lssl -lcrypto -lm -ldl

const char *penstock_go_lua_heartbeat, *penstock_go_lua_probe, *penstock_go_lua_script,
    *penstock_go_lua_stream, *penstock_go_lua_sweep, *penstock_go_lua_topic;
*/
import "C"

import (
	"sync"

	_ "penstock/include"
)

var scriptsOnce sync.Once

// prepareLibrary gives the C code what CMake would have embedded.
func prepareLibrary() {
	scriptsOnce.Do(func() {
		C.penstock_go_lua_heartbeat = C.CString(luaScript("heartbeat"))
		C.penstock_go_lua_probe = C.CString(luaScript("probe"))
		C.penstock_go_lua_script = C.CString(luaScript("script"))
		C.penstock_go_lua_stream = C.CString(luaScript("stream"))
		C.penstock_go_lua_sweep = C.CString(luaScript("sweep"))
		C.penstock_go_lua_topic = C.CString(luaScript("topic"))
	})
}
