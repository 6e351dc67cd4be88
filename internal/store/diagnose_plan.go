package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// TableScan is a hot statement whose plan reads the whole of a table.
type TableScan struct{ Statement, Table string }

// TableScans explains the very statements that engines run most, and returns
// those that would scan a table of at least large rows. A small one is rightly scanned.
func (s *Store) TableScans(ctx context.Context, large int) (scans []TableScan, err error) {
	planner := &explainer{Pool: s.pool, dialect: s.dialect.Name}
	e, all, key := New(planner, s.dialect, s.schema), s.AllParts(), []Group{{Gate: "key", Route: "default"}}
	for _, hot := range []struct {
		name string
		run  func() (any, error)
	}{
		{"reading the outbox", func() (any, error) { return e.Scan(ctx, nil, all, 0, nil, 1000) }},
		{"loading large messages", func() (any, error) { return e.Load(ctx, []int64{1}) }},
		{"looking for due messages", func() (any, error) { return e.Look(ctx, Outbox, all, []string{"default"}, 1e9) }},
		{"reading due messages", func() (any, error) { return e.Due(ctx, Outbox, all, "default", 1000, false) }},
		{"reading a key's waiting messages", func() (any, error) { return e.Chains(ctx, Outbox, key, 100) }},
		{"looking for blocked keys", func() (any, error) { return e.Gated(ctx, Outbox, key) }},
		{"finding a waiting message by id", func() (any, error) { return e.twins(ctx, nil, "", "", "", "id") }},
		{"reading due transactions", func() (any, error) { return e.DueTxns(ctx, TxnShare{Lane: "lane", Parts: all}, 100) }},
	} {
		planner.scanned = nil
		if _, err := hot.run(); !errors.Is(err, errExplained) {
			return nil, fmt.Errorf("%s: %w", hot.name, err)
		}
		for _, table := range s.declared(tableInDDL) {
			if !slices.Contains(planner.scanned, s.catalogName(table)) {
				continue
			}
			isLarge, err := s.queryRow(ctx, nil, `SELECT 1 FROM {`+table+`} LIMIT 1 OFFSET `+strconv.Itoa(large-1), nil, new(int))
			if err != nil {
				return nil, err
			}
			if isLarge {
				scans = append(scans, TableScan{hot.name, s.macro(table)})
			}
		}
	}
	return scans, nil
}

var errExplained = errors.New("the statement was explained and not run")

// explainer is a pool that notes the tables that a query would scan.
type explainer struct {
	Pool
	dialect string
	scanned []string
}

func (e *explainer) Query(ctx context.Context, sql string, args ...any) (Rows, error) {
	prefix := map[string]string{"postgres": "EXPLAIN (FORMAT JSON) ", "mysql": "EXPLAIN FORMAT=JSON ", "sqlite": "EXPLAIN QUERY PLAN "}[e.dialect]
	rows, err := e.Pool.Query(ctx, prefix+sql, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		if err := e.read(rows); err != nil {
			return nil, err
		}
	}
	if err := rows.Err(); err != nil {
		return nil, err
	}
	return nil, errExplained
}

func (e *explainer) read(rows Rows) error {
	var text string
	if e.dialect == "sqlite" {
		err := rows.Scan(new(int), new(int), new(int), &text)
		if table, scans := strings.CutPrefix(text, "SCAN "); scans {
			e.scanned = append(e.scanned, table)
		}
		return err
	}
	var plan any
	if err := rows.Scan(&text); err != nil {
		return err
	}
	err := json.Unmarshal([]byte(text), &plan)
	e.walk(plan)
	return err
}

func (e *explainer) walk(plan any) {
	switch node := plan.(type) {
	case []any:
		for _, child := range node {
			e.walk(child)
		}
	case map[string]any:
		if node["Node Type"] == "Seq Scan" {
			e.scanned = append(e.scanned, fmt.Sprint(node["Relation Name"]))
		}
		// MySQL has two formats.
		if access := node["access_type"]; access == "ALL" || access == "table" {
			e.scanned = append(e.scanned, fmt.Sprint(node["table_name"]))
		}
		for _, child := range node {
			e.walk(child)
		}
	}
}
