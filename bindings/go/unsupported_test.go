//go:build !cgo && linux

package penstock_test

import (
	"testing"

	penstock "penstock/bindings/go"
)

func TestWithoutCgoTheErrorSaysWhatToDo(t *testing.T) {
	errorOf := func(_ any, err error) error { return err }
	for _, err := range []error{
		errorOf(penstock.Open("1/s")), errorOf(penstock.LoadRules("rules.yaml")), errorOf(penstock.NewRules("shop")),
	} {
		fails(t, err, penstock.ErrUnsupported)
		contains(t, err.Error(), "CGO_ENABLED=1")
		contains(t, err.Error(), "WithEnabled(false)")
	}
}
