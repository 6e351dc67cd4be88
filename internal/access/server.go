package access

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"
)

// ErrAddress means that an address is malformed, or needs a token.
var ErrAddress = errors.New("cannot listen")

// Server is a guarded listener.
type Server struct {
	listener net.Listener
	opts     Options
}

// Listen takes the address, so that a mistake shows before any work starts.
// Connections wait until [Server.Serve].
func Listen(address string, opts Options) (*Server, error) {
	// Resolving once means that what is checked is what is bound.
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w on %q: write HOST:PORT, such as 127.0.0.1:8080", ErrAddress, address)
	}
	if opts.Token == "" && !resolved.IP.IsLoopback() {
		return nil, fmt.Errorf("%w on %s without a token, since other machines can reach it: set SURETY_TOKEN or --token-file, or use 127.0.0.1:%d",
			ErrAddress, address, resolved.Port)
	}
	listener, err := net.ListenTCP("tcp", resolved)
	if err != nil {
		return nil, fmt.Errorf("%w: choose another address, or stop what holds this one", err)
	}
	return &Server{listener, opts}, nil
}

// Addr is the address that was bound, with the port that port 0 was given.
func (s *Server) Addr() string { return s.listener.Addr().String() }

// Close gives the address up. After Serve it has nothing left to do.
func (s *Server) Close() { _ = s.listener.Close() }

// Serve answers until ctx ends, then gives the requests under way up to drain.
func (s *Server) Serve(ctx context.Context, handler http.Handler, drain time.Duration, logger *slog.Logger) error {
	// There is no write timeout: a caller may wait for a transaction's result.
	server := &http.Server{
		Handler:           Guard(handler, s.opts),
		ReadHeaderTimeout: 10 * time.Second,
		ReadTimeout:       time.Minute,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    64 << 10,
		ErrorLog:          slog.NewLogLogger(logger.Handler(), slog.LevelWarn),
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(s.listener) }()
	select {
	case err := <-failed:
		return fmt.Errorf("serving on %s: %w", s.Addr(), err)
	case <-ctx.Done():
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), drain)
	defer cancel()
	if server.Shutdown(ctx) != nil {
		_ = server.Close() // cuts off the requests that are left
	}
	<-failed
	return nil
}
