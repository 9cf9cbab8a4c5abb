//go:build cgo

package cgo

import (
	"debug/elf"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
)

// checkWhole refuses an ELF file that ends before its section table, which linkers put
// last: dlopen would map the missing part and die of SIGBUS. It leaves every other
// fault, and every other format, to the system's loader.
func checkWhole(path string) error {
	if !filepath.IsAbs(path) {
		return nil
	}
	if have, want := elfSizes(path); have < want {
		return fmt.Errorf("the file is cut short, at %d of %d bytes; copy or download it again", have, want)
	}
	return nil
}

// elfSizes gives zeros for anything but a readable, 64-bit, little-endian ELF file.
func elfSizes(path string) (have, want uint64) {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return 0, 0
	}
	file, err := os.Open(path)
	if err != nil {
		return 0, 0
	}
	defer file.Close()
	const ident = elf.ELFMAG + "\x02\x01"
	var header elf.Header64
	if binary.Read(file, binary.LittleEndian, &header) != nil || string(header.Ident[:len(ident)]) != ident {
		return 0, 0
	}
	return uint64(info.Size()), header.Shoff + uint64(header.Shnum)*uint64(header.Shentsize)
}
