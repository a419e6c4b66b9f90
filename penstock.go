// Package penstock has the names of release 1.1, for the programs that import it from here. The
// whole package, with its documentation, is in bindings/go.
package penstock

import penstock "penstock/bindings/go"

type (
	Check     = penstock.Check
	Decision  = penstock.Decision
	Group     = penstock.Group
	Limiter   = penstock.Limiter
	Option    = penstock.Option
	Rules     = penstock.Rules
	Transport = penstock.Transport
)

const Never = penstock.Never

var (
	ErrClosed    = penstock.ErrClosed
	ErrInvalid   = penstock.ErrInvalid
	ErrStore     = penstock.ErrStore
	ErrTooCostly = penstock.ErrTooCostly

	LoadRules     = penstock.LoadRules
	Open          = penstock.Open
	SetVariable   = penstock.SetVariable
	WithLogger    = penstock.WithLogger
	WithName      = penstock.WithName
	WithStore     = penstock.WithStore
	WithVariables = penstock.WithVariables
)
