package weightcache

import (
	"errors"
	"os"
)

// mapping is a range of read-only pages.
type mapping struct {
	id       uint64
	data     []byte   // nil for an empty file, which cannot be mapped
	inMemory bool     // no file backs the pages
	file     *os.File // of a mapping in place, held open to notice changes
	copyOf   status   // of a snapshot, the status that is known to mean this content
}

func mapFile(file *os.File, size int64) (*mapping, error) {
	if size == 0 {
		return &mapping{}, nil
	}
	data, err := mapPages(file, size)
	if err != nil {
		return nil, err
	}
	return &mapping{data: data}, nil
}

func (m *mapping) trim() {
	if m.data != nil && !m.inMemory {
		m.dropPages()
	}
}

func (m *mapping) unmap() (err error) {
	if m.data != nil {
		err = m.unmapPages()
	}
	if m.file != nil {
		err = errors.Join(err, m.file.Close())
	}
	return err
}
