//go:build !cgo

package cgo

// This name is undefined on purpose: the compiler's complaint is the message.
var _ = ortlane_needs_cgo__install_a_C_compiler_and_set_CGO_ENABLED_to_1
