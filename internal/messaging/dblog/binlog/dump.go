package binlog

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"strings"
	"time"

	protocol "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/go-sql-driver/mysql"

	"github.com/surety-tx/surety/internal/messaging/dblog"
	dialect "github.com/surety-tx/surety/internal/sqlstore/mysql"
)

const (
	// firstEvent is the offset of each file's first event.
	firstEvent = 4
	heartbeat  = time.Second
	// silence ends a connection that died without a word.
	silence = time.Minute

	errSyntax        = 1064
	errAccessDenied  = 1045
	errTableDenied   = 1142
	errNoPrivilege   = 1227
	errReadingBinlog = 1236
)

// errEnough ends a dump without an error.
var errEnough = errors.New("enough was read")

type event = *replication.BinlogEvent

type handler func(event) error

func (h handler) HandleEvent(e event) error { return h(e) }

// stream calls handle with each event from a position on. Only rows inserted into
// the table are decoded. It returns only after the last call.
func (l *Log) stream(ctx context.Context, s server, t dblog.Table, from dblog.Position, handle handler) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	encryption, err := l.encryption(ctx)
	if err != nil {
		return err
	}
	flavor, dialed := protocol.MySQLFlavor, false
	if s.isMariaDB() {
		flavor = protocol.MariaDBFlavor
	}
	syncer := replication.NewBinlogSyncer(replication.BinlogSyncerConfig{
		// The server hangs up on an earlier reader with the same id.
		ServerID: 1<<31 | rand.Uint32(), Flavor: flavor, Host: l.config.Addr, User: l.config.User, Password: l.config.Passwd, TLSConfig: encryption,
		HeartbeatPeriod: heartbeat, ReadTimeout: silence, DisableRetrySync: true, VerifyChecksum: true, FillZeroLogPos: true, DiscardGTIDSet: true,
		TimestampStringLocation: time.UTC, RenderJSONAsMySQLText: true, PayloadDecoderConcurrency: 1, EventCacheCount: 1, Logger: slog.New(slog.DiscardHandler),
		Dialer: func(context.Context, string, string) (net.Conn, error) {
			// As it closes, the library would connect again to KILL its first connection by
			// number. After a restart of the server, that number is someone else's.
			if dialed {
				return nil, net.ErrClosed
			}
			dialed = true
			conn, err := (&net.Dialer{Timeout: l.config.Timeout}).DialContext(ctx, cmp.Or(l.config.Net, "tcp"), l.config.Addr)
			if err == nil {
				context.AfterFunc(ctx, func() { _ = conn.Close() })
			}
			return conn, err
		},
		RowsEventDecodeFunc: func(e *replication.RowsEvent, data []byte) error {
			at, err := e.DecodeHeader(data)
			if err != nil || e.Type() != replication.EnumRowsEventTypeInsert || !s.sameName(string(e.Table.Table), t.Name) || !s.sameName(string(e.Table.Schema), t.Schema) {
				return err
			}
			return e.DecodeData(at, data)
		},
		SynchronousEventHandler: handler(func(e event) error {
			err := handle(e)
			if err != nil {
				cancel(err)
			}
			return err
		}),
	})
	stream, err := syncer.StartSync(protocol.Position{Name: from.File, Pos: uint32(from.Offset)})
	if err != nil {
		cancel(fmt.Errorf("connecting to read the binlog: %w", err))
	} else {
		_, err = stream.GetEvent(ctx) // with a handler, it gives only errors
		cancel(explain(err, from))
	}
	syncer.Close()
	if err := context.Cause(ctx); !errors.Is(err, errEnough) {
		return err
	}
	return nil
}

// encryption returns the TLS settings that the pool's driver makes of the config, or nil.
func (l *Log) encryption(ctx context.Context) (*tls.Config, error) {
	config := l.config.Clone()
	if config.TLS == nil {
		named, err := mysql.ParseDSN("/?tls=" + cmp.Or(config.TLSConfig, "false"))
		if err != nil || named.TLS == nil {
			return nil, err
		}
		config.TLS = named.TLS
		config.TLS.ServerName = "" // it is that of the driver's default address
	}
	if config.AllowFallbackToPlaintext {
		cipher, err := l.query(ctx, `SHOW SESSION STATUS LIKE 'Ssl_cipher'`)
		if err != nil || len(cipher) == 1 && cipher[0][1] == "" {
			return nil, err
		}
	}
	if host, _, err := net.SplitHostPort(config.Addr); err == nil {
		config.TLS.ServerName = cmp.Or(config.TLS.ServerName, host)
	}
	return config.TLS, nil
}

// explain tells a connection that broke from a log that cannot be read.
func explain(err error, from dblog.Position) error {
	cause := err.Error()
	refusal, refused := errors.AsType[*protocol.MyError](err)
	if errors.Is(err, protocol.ErrBadConn) || refused && refusal.Code != errReadingBinlog {
		return fmt.Errorf("reading the binlog: %w", err)
	}
	if garbled, ok := errors.AsType[*replication.EventError](err); ok { // whose text holds the rows
		cause = garbled.Err
	}
	lost := dblog.Lost("the binlog cannot be read from %s:%d, as when it was damaged, purged or replaced by a restore (%.300s)", from.File, from.Offset, cause)
	if refused && strings.HasPrefix(refusal.Message, "binlog truncated in the middle of event") { // it has no code of its own
		return fmt.Errorf("%w (%w)", lost, errTorn)
	}
	return lost
}

func isDenied(err error) bool {
	refusal, ok := errors.AsType[*protocol.MyError](err)
	return ok && (refusal.Code == errAccessDenied || refusal.Code == errNoPrivilege) || dialect.HasNumber(err, errNoPrivilege)
}

// each calls handle with an event, or with those that it holds compressed.
func each(e event, handle handler) error {
	payload, compressed := e.Event.(*replication.TransactionPayloadEvent)
	if !compressed {
		return handle(e)
	}
	for _, inner := range payload.Events {
		if err := handle(inner); err != nil {
			return err
		}
	}
	return nil
}

// isStored is false for an event that the server made up for this connection.
func isStored(e event) bool {
	_, isHeartbeat := e.Event.(*replication.HeartbeatEvent)
	// A dump that starts within a file gets its heading too, for which the library makes up an offset.
	repeated := e.Header.EventType == replication.FORMAT_DESCRIPTION_EVENT && e.Header.LogPos != firstEvent+e.Header.EventSize
	return !isHeartbeat && !repeated && e.Header.LogPos != 0 && e.Header.Flags&replication.LOG_EVENT_ARTIFICIAL_F == 0
}
