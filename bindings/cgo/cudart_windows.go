package cgo

var cudartNames = []string{"cudart64_13.dll", "cudart64_12.dll"}
