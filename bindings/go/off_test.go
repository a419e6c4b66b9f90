package penstock_test

import (
	"testing"

	penstock "penstock/bindings/go"
)

// It also runs without cgo.
func TestLimitingThatIsOffAllowsEverything(t *testing.T) {
	off := penstock.WithEnabled(false)
	rules := load(t, "missing.yaml", off)
	equal(t, passing(rules.Middleware(rules.Route("/", "0/h").Middleware(hello)), "/"), 6)
	equal(t, must(rules.Take(background, penstock.ByRule("jobs", "ann"))).Allowed, true)
	fails(t, rules.Clear(), nil)

	l := must(penstock.Open("0/h", off, penstock.WithStore("nowhere")))
	equal(t, l.Allow("k"), true)
	fails(t, l.Wait(background, "k"), nil)
	must(l.Hold(background, "k"))()
	equal(t, must(penstock.Group{{Limiter: l}, {Limiter: l}}.Take(background)).Each[1].Allowed, true)
}

func TestTheEnvironmentTurnsLimitingOff(t *testing.T) {
	t.Setenv("PENSTOCK_ENABLED", "0")
	equal(t, passing(newRules(t).Route("/", "1/h").Middleware(hello), "/"), 6)
	equal(t, passing(newRules(t, penstock.WithEnabled(true)).Route("/", "1/h").Middleware(hello), "/"), 1)
	on, off := must(penstock.Open("1/h", penstock.WithEnabled(true))), must(penstock.Open("1/h"))
	_, err := penstock.Group{{Limiter: on}, {Limiter: off}}.Take(background)
	fails(t, err, penstock.ErrInvalid)

	t.Setenv("PENSTOCK_ENABLED", "of")
	_, err = penstock.NewRules("shop")
	fails(t, err, penstock.ErrInvalid)
}
