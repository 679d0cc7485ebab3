package testkit

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// Seed gives a fuzz target its samples, and so many fixed mutations of each. A plain `go test` then runs it as a property test.
func Seed(f *testing.F, mutations int, samples ...[]byte) {
	f.Helper()
	random := rand.New(rand.NewPCG(1, 2))
	for _, sample := range samples {
		f.Add(sample)
		for range mutations {
			data := slices.Clone(sample)
			for range 1 + random.IntN(3) {
				at, from := random.IntN(len(data)), random.IntN(len(sample))
				switch length := 1 + random.IntN(16); random.IntN(4) {
				case 0:
					data[at] = byte(random.Uint32())
				case 1:
					copy(data[at:], sample[from:min(from+length, len(sample))])
				case 2:
					data = slices.Insert(data, at, sample[from:min(from+length, len(sample))]...)
				default:
					data = slices.Delete(data, at, max(at, min(at+length, len(data)-1)))
				}
			}
			f.Add(data)
		}
	}
}
