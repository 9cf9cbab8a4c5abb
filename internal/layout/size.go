package layout

import "github.com/ortlane/ortlane/runtime/tensor"

// stringBytes is what a string costs besides its text.
const stringBytes = 16

// Size returns the bytes that the elements of tensors take in memory.
func Size(tensors ...tensor.Tensor) (size int) {
	for i := range tensors {
		switch t := &tensors[i]; t.Type() {
		case tensor.String:
			for _, text := range Strings(*t) {
				size += stringBytes + len(text)
			}
		case tensor.SequenceType:
			items, _ := tensor.Sequence(*t)
			size += Size(items...)
		case tensor.MapType:
			keys, values, _ := tensor.Entries(*t)
			size += Size(keys, values)
		default:
			size += len(t.Bytes())
		}
	}
	return size
}

// Strings returns the elements of a tensor of strings, and nil for any other.
func Strings(t tensor.Tensor) []string {
	if t.Type() != tensor.String {
		return nil
	}
	texts, _ := tensor.Data[string](t) // The type was just checked.
	return texts
}
