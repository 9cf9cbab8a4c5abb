// Package sdktest tests the tracer against OpenTelemetry's SDK. It is a module of its own,
// so that ortlane's users do not require the SDK.
package sdktest
