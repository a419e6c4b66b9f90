//go:build !cgo

package penstock

// Go has no directive for an error, so this line is wrong on purpose: the compiler quotes it.
const _ int = "Penstock needs cgo: set CGO_ENABLED=1, and install a C compiler"
