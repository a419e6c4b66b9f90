// Package include does for the public headers what package src does for the others.
package include

import "embed"

//go:embed *.h
var Headers embed.FS
