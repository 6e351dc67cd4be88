// Package xa commits one transaction in several PostgreSQL, MySQL and MariaDB
// databases, or in none, by their own two-phase commit. It needs no transaction
// manager: the decision is a row in the engine's database.
//
//	transfer := xa.Define("transfer", 1,
//		xa.On(checking, "debit", withdraw),
//		xa.On(savings, "credit", deposit))
//
// [Register] the definition with an engine, and [Run] a transaction.
//
// # Failure
//
// Each branch's function runs once. Any error, timeout or panic rolls the
// transaction back, and so does its deadline if the caller has died.
//
// The decision is stored before any branch hears it, and is never reversed. A
// prepared branch keeps its locks until then, also across a restart of its
// database. Every running engine compares the prepared branches with the
// decisions all the time, and ends its own installation's and no others. A
// branch that someone has ended the other way leaves the transaction stuck.
package xa
