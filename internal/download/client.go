// Package download holds what the downloads of ONNX Runtime and of models have in common.
package download

import (
	"context"
	"net"
	"net/http"
	"time"
)

// NewClient returns a client that gives up when a connection is silent for patience, however long
// the whole download takes. It follows the proxy variables and keeps no connection open.
func NewClient(patience time.Duration) *http.Client {
	dialer := net.Dialer{Timeout: min(patience, 30*time.Second)}
	return &http.Client{Transport: &http.Transport{
		Proxy:             http.ProxyFromEnvironment,
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dialer.DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return impatientConn{conn, patience}, nil
		},
	}}
}

type impatientConn struct {
	net.Conn
	patience time.Duration
}

func (c impatientConn) Read(p []byte) (int, error) {
	if err := c.SetReadDeadline(time.Now().Add(c.patience)); err != nil {
		return 0, err
	}
	return c.Conn.Read(p)
}
