package cgo

// #include <stdint.h>
import "C"

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
)

// LogLevel is the least severity that ONNX Runtime logs.
type LogLevel int

// The severities. ORT's information is a debugging aid, so it maps one step down.
const (
	LogDefault LogLevel = iota // a session follows its logger, and a run its session
	LogVerbose                 // slog.LevelDebug - 4
	LogInfo                    // slog.LevelDebug
	LogWarning                 // slog.LevelWarn
	LogError                   // slog.LevelError
	LogFatal                   // slog.LevelError + 4
)

var slogLevels = [...]slog.Level{
	LogVerbose: slog.LevelDebug - 4,
	LogInfo:    slog.LevelDebug,
	LogWarning: slog.LevelWarn,
	LogError:   slog.LevelError,
	LogFatal:   slog.LevelError + 4,
}

// native is ORT's number for l, in which -1 inherits.
func (l LogLevel) native() C.int { return C.int(min(max(l, LogDefault), LogFatal) - 1) }

// levelOf returns the least severity that logger wants.
func levelOf(logger *slog.Logger) LogLevel {
	level := LogVerbose
	for level < LogFatal && !logger.Enabled(context.Background(), slogLevels[level]) {
		level++
	}
	return level
}

// processLog is the key of the logger for messages that belong to no session.
const processLog uintptr = 0

var (
	loggers    sync.Map // *slog.Logger by the key that ORT hands back
	lastLogKey atomic.Uintptr
)

//export ortlaneLog
func ortlaneLog(key C.uintptr_t, severity C.int, id, location, message *C.char) {
	// A handler's panic must not unwind through C++ frames.
	defer func() { _ = recover() }()
	logger, ok := loggers.Load(uintptr(key))
	if !ok {
		return
	}
	source := C.GoString(location)
	attrs := []slog.Attr{slog.String("ort_source", source)}
	if id := C.GoString(id); id != "" {
		attrs = append(attrs, slog.String("ort_id", id))
	}
	level := slogLevels[min(max(LogLevel(severity+1), LogVerbose), LogFatal)]
	text := C.GoString(message)
	// ORT would warn at every run of a model that misdeclares an output, and of an optional input that ortlane has added.
	if strings.HasSuffix(source, "VerifyOutputSizes") || strings.HasPrefix(text, "Initializer ortlane/") {
		level = slog.LevelDebug
	}
	logger.(*slog.Logger).LogAttrs(context.Background(), level, text, attrs...)
}
