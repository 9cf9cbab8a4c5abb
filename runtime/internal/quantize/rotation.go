package quantize

import "math/bits"

// maxBlock is the most neighbours over which an element is spread. Rotating a row costs as many
// float32 multiplications for each of its elements.
const maxBlock = 32

// blockSize returns how many elements of a row of this width are rotated together: a power of two.
func blockSize(width int) int { return min(maxBlock, width&-width) }

// rotate changes some signs in each block of v, and applies the Walsh-Hadamard transform to it.
// That keeps all dot products, but for a factor of the block's size.
func rotate(v []float32, size int) {
	for i := range v {
		// Without these signs, equal elements would gather in the first.
		if at := uint(i & (size - 1)); bits.OnesCount(at&(at>>1)&0x55)&1 != 0 {
			v[i] = -v[i]
		}
	}
	for step := 1; step < size; step *= 2 {
		for pair := range len(v) / 2 {
			i := pair + pair&-step
			v[i], v[i+step] = v[i]+v[i+step], v[i]-v[i+step]
		}
	}
}

// rotation returns the matrix that does to a block what rotate does, and divides it by its size.
func rotation(size int) []float32 {
	m := make([]float32, size*size)
	for i := range size {
		m[i*size+i] = 1 / float32(size)
	}
	rotate(m, size)
	return m
}
