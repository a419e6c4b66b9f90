//go:build cgo && linux && !386 && !arm && penstock_system

package penstock

// #cgo pkg-config: penstock-rules penstock-redis
// #cgo CFLAGS: -D_GNU_SOURCE
import "C"

// The installed libraries have their own scripts.
func prepareLibrary() {}
