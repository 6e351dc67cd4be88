// Package saga runs a list of steps to its end, or undoes them in reverse,
// whatever crashes on the way. It needs nothing but the application's database.
//
//	checkout := saga.Define("checkout", 1,
//		saga.Local(db, "create", createOrder, cancelOrder),
//		saga.Parallel(
//			saga.Remote("reserve", reserveStock, releaseStock),
//			saga.Remote("charge", chargeCard, refundCard).Writes("PaymentID")),
//		saga.Await("shipped", 48*time.Hour, noteShipment),
//		saga.Local(db, "confirm", confirmOrder, nil))
//
// [Register] the definition with an engine, and [Start] a saga inside the
// business transaction.
//
// # State
//
// A saga's state is any value that survives encoding/json, up to 1 MiB. A step
// gets a copy, and its changes are kept if it succeeds.
//
// # Failure
//
// A step that returns [surety.ErrPermanent], wrapped or not, has refused: the
// saga compensates at once. Any other error, a timeout or a panic is tried again
// by the step's policy, and then the saga compensates. [surety.ErrUnavailable]
// costs no attempt. A remote step that may have had its effect is compensated
// too, so write its service with [Participant] or its like. A compensation that
// runs out of attempts leaves the saga stuck until an operator retries or
// resolves it.
package saga
