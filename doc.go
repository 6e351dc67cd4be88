// Package surety keeps data consistent across services, with nothing but the
// database that an application already has.
//
// A [DB] writes a [Message] in the same transaction as the business data. An
// [Engine] delivers it afterwards, at least once and in order for its key, and
// on the receiving side runs a [Handler] whose effect happens once.
//
// Get a DB from package pgxdb, sqldb or gormdb, and destinations from the
// packages under transport. Packages saga, tcc and xa build on the same two
// types. This package imports no database driver and no broker client.
package surety
