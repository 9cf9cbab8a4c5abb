package main

import (
	"encoding/binary"
	"fmt"
	"math"
	"os"
)

// audio is a loop of samples from -1 to 1.
type audio []float32

// chunk returns a stream's i-th chunk. Each stream starts a little later than the last.
func (a audio) chunk(stream, i int) []float32 {
	const stagger = 17
	start := (stream*stagger + i) % (len(a) / chunkSamples) * chunkSamples
	return a[start : start+chunkSamples]
}

func readAudio(path string) (audio, error) {
	if path == "" {
		return vowels(), nil
	}
	raw, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	sound := make(audio, len(raw)/2)
	if len(sound) < chunkSamples {
		return nil, fmt.Errorf("%s has %d samples, and one chunk takes %d", path, len(sound), chunkSamples)
	}
	for i := range sound {
		sound[i] = float32(int16(binary.LittleEndian.Uint16(raw[2*i:]))) / (1 << 15)
	}
	return sound, nil
}

// vowels returns two seconds of a gliding pitch under moving formants, and two of silence.
func vowels() audio {
	sound, phase := make(audio, 4*sampleRate), 0.0
	for i := range len(sound) / 2 {
		t := float64(i) / sampleRate
		wave := func(hertz float64) float64 { return math.Sin(2 * math.Pi * hertz * t) }
		pitch := 130 + 25*wave(1.3)
		phase += 2 * math.Pi * pitch / sampleRate
		for harmonic := 1.0; harmonic <= 25; harmonic++ {
			for _, formant := range []float64{550 + 220*wave(3.1), 1500 + 500*wave(2.3), 2600} {
				off := (harmonic*pitch - formant) / 90
				sound[i] += float32(0.2 * (0.6 + 0.4*wave(4)) * math.Sin(harmonic*phase) / (1 + off*off) / math.Sqrt(harmonic))
			}
		}
	}
	return sound
}
