package main

import (
	"regexp"
	"strings"
)

// flagTerms pairs the library's words for its settings with the command's. A field whose name is
// a plain word has its context, and a cure that no flag offers is left out.
var flagTerms = strings.NewReplacer(
	"ModelConfig.Example", "--example", "set Example", "set --example", "from Example", "from --example",
	"ModelConfig.Outputs", "--outputs", "out of Outputs", "out of --outputs",
	"ModelConfig.Devices", "--device", "Config.Devices", "--device",
	"Config.Library, or set Download and list the GPU in the process's first Open", "--library, or run ortlane fetch --gpu",
	"set Download in the runtime's Config", "run ortlane fetch", "Config.Library", "--library",
	"raise the arena's cap", "raise --max-memory", "weights; raise its cap", "weights; raise --max-memory",
	"PrecisionInt8", "--precision int8", "PrecisionExact", "--precision exact",
	"BatchAxes", "--batch-axis", "or Batching", "or --batching", "BatchOn", "--batching on", "BatchOff", "--batching off",
	"PadAxis", "--pad-axis", "NoPadding", "--no-padding", "MaxTokens", "--max-tokens", "MaxBatch", "--max-batch",
	", or raise QueueSize or QueueBytes", "", ", or raise QueueBytes", "",
)

// usersWords matches what may be a name of the user's: a quoted string, or a path.
var usersWords = regexp.MustCompile(`"(\\.|[^"\\])*"|\S*[/\\]\S*|\S+\.[a-z]+\b`)

// inFlagTerms rewrites a message of the library so that it names flags, not Go fields.
func inFlagTerms(message string) string {
	var out strings.Builder
	done := 0
	for _, span := range usersWords.FindAllStringIndex(message, -1) {
		out.WriteString(flagTerms.Replace(message[done:span[0]]) + message[span[0]:span[1]])
		done = span[1]
	}
	return out.String() + flagTerms.Replace(message[done:])
}
