package wire

import "fmt"

// Returns counts how often workers have handed a job back through no fault of the job's.
type Returns struct {
	Sequence   uint64 // the job's in the queue, since an id may be used again
	All, Alone uint64
}

// EncodeReturns returns a record for the subject of a job's attempts.
func EncodeReturns(r Returns) Message {
	m := newMessage(nil)
	m.Header[ReturnsHeader] = []string{fmt.Sprint(r.Sequence, r.All, r.Alone)}
	return m
}

// Returns reads a record. The counts are 0 unless it has some for the job at that sequence.
func (m Message) Returns(sequence uint64) Returns {
	var r Returns
	_, err := fmt.Sscan(m.get(ReturnsHeader), &r.Sequence, &r.All, &r.Alone)
	if err != nil || r.Sequence != sequence {
		return Returns{Sequence: sequence}
	}
	return r
}
