package fault

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Suggest returns "did you mean" with the known word nearest to a misspelt one, or lists them all if none is near.
func Suggest(word string, known []string) string {
	loosely := strings.NewReplacer("_", "", "-", "")
	known, word = slices.Sorted(slices.Values(known)), loosely.Replace(strings.ToLower(word))
	const longestWord = 64
	nearest, distance := "", min(3, len(word)/4+1)+1
	for _, candidate := range known {
		if d := levenshtein.ComputeDistance(word[:min(len(word), longestWord)], loosely.Replace(strings.ToLower(candidate))); d < distance {
			nearest, distance = candidate, d
		}
	}
	if nearest == "" {
		return "use one of " + strings.Join(known, ", ")
	}
	return fmt.Sprintf("did you mean %s?", nearest)
}
