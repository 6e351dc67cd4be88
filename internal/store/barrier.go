package store

import "context"

// Barrier names one row of the inbox table. The inbox, saga steps and TCC
// branches all guard an effect by inserting one first, in the same transaction.
type Barrier struct{ Subscriber, Source, ID string }

func (b Barrier) args(more ...any) []any {
	return append([]any{Label(b.Subscriber, MaxName), Label(b.Source, MaxName), Label(b.ID, MaxName)}, more...)
}

// Claim inserts the row and reports whether it is new. If another transaction
// has inserted it and is still open, Claim waits for that one's fate.
//
// A row with a mark (up to 32 bytes, saying what claimed it) belongs to a saga
// or TCC transaction, and outlives the inbox's retention time.
func (s *Store) Claim(ctx context.Context, c Conn, b Barrier, mark string) (first bool, err error) {
	n, err := s.exec(ctx, c, `{insert_new} {inbox} (subscriber, source, id, mark, created_at) VALUES (?, ?, ?, ?, {now}) {if_new}`, b.args(orNull(mark))...)
	return n > 0, err
}

// Mark reads a row's mark, as last committed whatever c's snapshot. With a nil
// c it takes no lock, and the answer "not found" may be out of date at once.
func (s *Store) Mark(ctx context.Context, c Conn, b Barrier) (mark string, found bool, err error) {
	template := `SELECT COALESCE(mark, '') FROM {inbox} WHERE subscriber = ? AND source = ? AND id = ?`
	if c != nil {
		template += ` {for_share}`
	}
	found, err = s.queryRow(ctx, c, template, b.args(), &mark)
	return mark, found, err
}
