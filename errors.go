package surety

import (
	"errors"

	"github.com/surety-tx/surety/internal/core"
	"github.com/surety-tx/surety/internal/retry"
	"github.com/surety-tx/surety/internal/store"
)

// Errors to match with [errors.Is]. The text around them names the remedy.
var (
	// ErrNotMigrated means that Surety's tables are missing or out of date.
	ErrNotMigrated = store.ErrNotMigrated
	// ErrSchemaTooNew means that the tables need a later version of Surety.
	ErrSchemaTooNew = store.ErrSchemaTooNew
	// ErrNotTransaction means that a handle is not a transaction, so that a
	// write through it would not commit together with the caller's.
	ErrNotTransaction = core.ErrNotTransaction
	// ErrInvalidMessage means that a message breaks a limit. Nothing was
	// written, and the transaction can go on.
	ErrInvalidMessage = errors.New("invalid message")
)

// Errors for a handler or step to wrap, as in
// fmt.Errorf("%w: card expired", surety.ErrPermanent).
var (
	// ErrPermanent says that trying again cannot help.
	ErrPermanent = retry.ErrPermanent
	// ErrUnavailable says that something the code needs is down. The work
	// pauses, and the failure costs no attempt.
	ErrUnavailable = retry.ErrUnavailable
)
