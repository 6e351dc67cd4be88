// Package tcc reserves something in each of several services, and then confirms
// all the reservations or cancels them all, whatever crashes on the way. It
// needs nothing but the application's database.
//
//	transfer := tcc.Define("transfer", 1,
//		tcc.Local(db, "debit", freeze, withdraw, unfreeze),
//		tcc.HTTP[Transfer]("credit", "https://bank.example/credit", tcc.HTTPOptions{}))
//
// [Register] the definition with an engine, and [Run] a transaction.
//
// # Input
//
// A transaction's input is any value that survives encoding/json, up to 1 MiB.
// It is stored, and every Try, Confirm and Cancel gets a copy.
//
// # Failure
//
// Each Try is made once. Any error, timeout or panic cancels the transaction,
// and so does its deadline if the caller has died. A Try whose outcome is unknown
// is cancelled too, so write its service with [Participant] or its like.
//
// The decision is stored before any branch hears it, and is never reversed. Each
// Confirm or Cancel is then tried until it succeeds. The transaction shows as
// stuck meanwhile if one refuses or runs out of attempts.
package tcc
