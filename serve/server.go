package serve

import (
	"net"
	"net/http"
	"sync/atomic"
	"time"
)

const maxConnections = 4096

// NewServer returns a server for handler that speaks HTTP/1 and HTTP/2, with or without TLS, and so
// gRPC too. It allows 64 KiB of headers, 10 s to send them, 4,096 connections, and 5 idle minutes on each.
func NewServer(handler http.Handler) *http.Server {
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	protocols.SetHTTP2(true)
	protocols.SetUnencryptedHTTP2(true)
	var connections atomic.Int64
	return &http.Server{
		Handler: handler, Protocols: &protocols,
		MaxHeaderBytes: 64 << 10, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 5 * time.Minute,
		HTTP2: &http.HTTP2Config{MaxConcurrentStreams: 1024, SendPingTimeout: time.Minute, WriteByteTimeout: time.Minute},
		ConnState: func(conn net.Conn, state http.ConnState) {
			switch state {
			case http.StateNew:
				if connections.Add(1) > maxConnections {
					_ = conn.Close() // Its first read fails, and it is then counted as closed.
				}
			case http.StateClosed, http.StateHijacked:
				connections.Add(-1)
			}
		},
	}
}
