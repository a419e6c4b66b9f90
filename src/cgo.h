/* Go's build puts this in front of every C file. CMake does not use it. */
#ifndef PENSTOCK_CGO_H
#define PENSTOCK_CGO_H

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

/* A Go program links all its packages' C into one file. So every symbol gets a prefix, and meets
 * neither another library's buffer_add nor a second Penstock. */
#define PENSTOCK_PRAGMA(text) _Pragma(#text)
#define PREFIX(name) PENSTOCK_PRAGMA(redefine_extname name penstock_go_##name)
#include "cgo_symbols.h"
#undef PREFIX

/* These arrays become pointers to arrays, which bindings/go/bundled.go sets. */
#define pk_redis_heartbeat (*penstock_go_lua_heartbeat)
#define pk_redis_probe (*penstock_go_lua_probe)
#define pk_redis_script (*penstock_go_lua_script)
#define pk_redis_stream (*penstock_go_lua_stream)
#define pk_redis_sweep (*penstock_go_lua_sweep)
#define pk_redis_topic (*penstock_go_lua_topic)

#endif
