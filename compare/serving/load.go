package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// post returns a request as it travels. The generator only writes these, so that it takes little
// of the processor from the server.
func post(path string, body []byte, headers string) []byte {
	return append(fmt.Appendf(nil, "POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n%s\r\n", path, len(body), headers), body...)
}

const jsonHeader = "Content-Type: application/json\r\n"

type connection struct {
	net.Conn
	reader *bufio.Reader
}

func dial(address string) (connection, error) {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return connection{}, err
	}
	return connection{conn, bufio.NewReader(conn)}, conn.SetDeadline(time.Now().Add(5 * time.Minute))
}

// call copies the body of a successful answer to w.
func (c connection) call(request []byte, w io.Writer) error {
	if _, err := c.Write(request); err != nil {
		return err
	}
	response, err := http.ReadResponse(c.reader, nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(response.Body)
		return fmt.Errorf("%s: %.200s", response.Status, text)
	}
	_, err = io.Copy(w, response.Body)
	return err
}

type result struct {
	rate            float64
	p50, p99, start time.Duration
}

// closedLoop has each connection send the next request as soon as it has an answer. The rate is
// that of all requests until the last has ended, so that no batch is cut in two.
func closedLoop(ctx context.Context, address string, requests [][]byte, connections int, duration time.Duration) (result, error) {
	var next atomic.Int64
	times := make([][]time.Duration, connections)
	callers, ctx := errgroup.WithContext(ctx)
	begin := time.Now()
	for i := range times {
		callers.Go(func() error {
			conn, err := dial(address)
			if err != nil {
				return err
			}
			defer conn.Close()
			for sent := time.Now(); err == nil && sent.Sub(begin) < duration; {
				err = errors.Join(conn.call(requests[int(next.Add(1))%len(requests)], io.Discard), ctx.Err())
				now := time.Now()
				times[i], sent = append(times[i], now.Sub(sent)), now
			}
			return err
		})
	}
	err := callers.Wait()
	elapsed, all := time.Since(begin), slices.Concat(times...)
	if err != nil || len(all) == 0 {
		return result{}, fmt.Errorf("after %d requests: %w", len(all), err)
	}
	slices.Sort(all)
	return result{rate: float64(len(all)) / elapsed.Seconds(), p50: all[len(all)/2], p99: all[len(all)*99/100]}, nil
}
