package executor

// follows reports whether t can have come from the row as it was earlier. If not, the
// database has lost commits, or the id was used again, and the calls that were made
// for the earlier row must not count.
//
// The revision alone cannot tell, since signals raise it again.
func (t *Txn) follows(earlier *Txn) bool {
	switch {
	case t.Seq != earlier.Seq || t.CreatedAt != earlier.CreatedAt || t.Rev < earlier.Rev:
		return false
	case t.Undoing: // no action starts any more, and one that is under way needs its compensation
		return true
	case t.Flow != nil && earlier.Flow != nil: // a lost step's serial number would go to another
		return t.Flow.Serial >= earlier.Flow.Serial
	}
	for i := range min(len(t.Steps), len(earlier.Steps)) {
		if t.Steps[i].Turn < earlier.Steps[i].Turn {
			return false
		}
	}
	return true
}

// wants reports whether a result is of the call that the step is at. The Turn alone cannot
// tell after a failover, which may have reversed a decision, or lost the signal that was read.
func (s *Step) wants(r *result) bool {
	return s.Turn == r.turn && s.Back == r.Undo && (r.Signal == nil || (s.Signal != nil && s.Signal.equal(*r.Signal)))
}
