//go:build !cgo || !linux || 386 || arm

package penstock

import "runtime"

func unsupported() error {
	const cure = "; to run without limits, set PENSTOCK_ENABLED=0 or give the option WithEnabled(false)"
	if runtime.GOOS == "linux" && runtime.GOARCH != "386" && runtime.GOARCH != "arm" {
		return &libraryError{ErrUnsupported, "this program was built without cgo; install a C compiler and set CGO_ENABLED=1" + cure}
	}
	return &libraryError{ErrUnsupported, "it needs 64-bit Linux, and this is " + runtime.GOOS + "/" + runtime.GOARCH + cure}
}

func openLimiter(string, settings) (limiterHandle, error) { return nil, unsupported() }

func openRules(_, _ string, _ settings) (rulesHandle, error) { return nil, unsupported() }
