package store

import (
	"context"
	"database/sql"
	"slices"
	"strings"
	"unicode/utf8"
)

// Record is a row for the archive, by column, with its table's name under
// "table". A NULL is left out, and bytes that are not text are under the
// column's name with "_base64".
type Record map[string]any

// exported is a table's columns, by type.
type exported struct{ table, numbers, times, bytes string }

// ExportHistory calls each for the rows.
func (s *Store) ExportHistory(ctx context.Context, rows []HistoryRow, each func(Record) error) error {
	return s.export(ctx, exported{
		table: "history", numbers: "pos seq attempts", times: "at enqueued_at",
		bytes: "event lane route topic ordering_key id type correlation_id source dataref detail headers envelope payload payload_bytes",
	}, ` WHERE pos IN ? ORDER BY pos`, []any{Replan{}, positions(rows)}, each)
}

// ExportInbox calls each for every row of the span.
func (s *Store) ExportInbox(ctx context.Context, span InboxSpan, each func(Record) error) error {
	return s.export(ctx, exported{table: "inbox", times: "created_at", bytes: "subscriber source id mark"},
		span.where()+` ORDER BY created_at`, []any{Replan{}, span.From, span.To}, each)
}

// ExportTxns calls each for the transactions, and then for their logs.
func (s *Store) ExportTxns(ctx context.Context, seqs []int64, each func(Record) error) error {
	err := s.export(ctx, exported{
		table: "txn", numbers: "seq version", times: "created_at updated_at", bytes: "kind name id state correlation_id progress data",
	}, ` WHERE seq IN ? ORDER BY seq`, []any{Replan{}, seqs}, each)
	if err != nil {
		return err
	}
	return s.export(ctx, exported{table: "txn_log", numbers: "txn rev", times: "at", bytes: "entries"},
		` WHERE txn IN ? ORDER BY txn, rev`, []any{Replan{}, seqs}, each)
}

func (s *Store) export(ctx context.Context, e exported, where string, args []any, each func(Record) error) error {
	times := strings.Fields(e.times)
	numberNames, textNames := append(strings.Fields(e.numbers), times...), strings.Fields(e.bytes)
	numbers, texts := make([]int64, len(numberNames)), make([]sql.NullString, len(textNames))
	var fields []any
	for i := range numbers {
		fields = append(fields, &numbers[i])
	}
	for i := range texts {
		fields = append(fields, &texts[i])
	}
	template := `SELECT ` + strings.Join(slices.Concat(numberNames, textNames), ", ") + ` FROM {` + e.table + `}` + where
	return s.query(ctx, nil, template, args, func(rows Rows) error {
		if err := rows.Scan(fields...); err != nil {
			return err
		}
		record := Record{"table": e.table}
		for i, name := range numberNames {
			if record[name] = numbers[i]; slices.Contains(times, name) {
				record[name] = Time(numbers[i])
			}
		}
		for i, name := range textNames {
			switch text := texts[i]; {
			case !text.Valid:
			case utf8.ValidString(text.String):
				record[name] = text.String
			default:
				record[name+"_base64"] = []byte(text.String)
			}
		}
		return each(record)
	})
}
