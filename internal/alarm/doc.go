// Package alarm sleeps precisely, for load generators whose lateness would count as latency.
package alarm
