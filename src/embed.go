// Package src serves the Go package in bindings/go, and is not for other programs.
//
// Each folder of the libraries has a cgo.go, which makes Go compile the C files beside it. Go's
// build cache and `go mod vendor` know nothing of what those include from other folders. They do
// know of embedded files, so each cgo.go imports this package.
package src

import "embed"

// Headers is never read, so the linker leaves it out of a program.
//
//go:embed *.h */*.h */*/*.h
var Headers embed.FS

// Lua has the parts of Redis's scripts.
//
//go:embed redis/lua
var Lua embed.FS
