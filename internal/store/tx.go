package store

import (
	"context"
	"time"
)

const (
	// idleInTx is how long the server lets one of our transactions sit idle.
	// They wait for nothing but the server, so only a frozen or vanished
	// process gets there, and its locks must not outlive its lease for long.
	idleInTx = 10 * time.Second
	// cleanupTimeout bounds what runs after the caller's context has ended.
	cleanupTimeout = 5 * time.Second
	// writerPatience is when a writer stops queueing in the process and asks
	// the database, which then gives the proper error.
	writerPatience = 30 * time.Second
	conflictTries  = 5
)

// tx runs fn in a transaction of our own, and again after a deadlock.
func (s *Store) tx(ctx context.Context, fn func(Conn) error) error {
	if s.invalid != nil {
		return s.invalid
	}
	release, err := s.admit(ctx, false)
	if err != nil {
		return err
	}
	defer release()
	for try := 1; ; try++ {
		err := s.txOnce(ctx, fn)
		if try == conflictTries || !s.IsConflict(err) {
			return err
		}
	}
}

func (s *Store) txOnce(ctx context.Context, fn func(Conn) error) error {
	session, err := s.pool.Session(ctx)
	if err != nil {
		return err
	}
	clean := false
	defer func() {
		if clean {
			session.Release()
		} else {
			session.Discard()
		}
	}()
	if err := s.execAll(ctx, session, s.dialect.Begin(idleInTx)); err != nil {
		return err
	}
	if err = fn(session); err == nil {
		_, err = session.Exec(ctx, "COMMIT")
	}
	after := s.dialect.AfterTx
	if err != nil {
		after = append([]string{"ROLLBACK"}, after...)
	}
	cleanup, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	clean = s.execAll(cleanup, session, after) == nil
	return err
}

func (s *Store) execAll(ctx context.Context, c Conn, templates []string) error {
	for _, template := range templates {
		if _, err := s.exec(ctx, c, template); err != nil {
			return err
		}
	}
	return nil
}

// AdmitUserTx waits until a transaction that runs users' code may begin.
func (s *Store) AdmitUserTx(ctx context.Context) (release func(), err error) {
	if s.invalid != nil {
		return nil, s.invalid
	}
	return s.admit(ctx, true)
}

// PrepareUserTx runs first in a transaction that the driver began.
func (s *Store) PrepareUserTx(ctx context.Context, c Conn) error {
	return s.execAll(ctx, c, s.dialect.AfterUserBegin)
}

func (s *Store) admit(ctx context.Context, user bool) (release func(), err error) {
	releaseSlot, err := s.takeSlot(ctx, user)
	if err != nil || s.writer == nil {
		return releaseSlot, err
	}
	patience := time.NewTimer(writerPatience)
	defer patience.Stop()
	select {
	case s.writer <- struct{}{}:
		return func() { <-s.writer; releaseSlot() }, nil
	case <-patience.C:
		return releaseSlot, nil
	case <-ctx.Done():
		releaseSlot()
		return nil, ctx.Err()
	}
}
