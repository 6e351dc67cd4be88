// Package torture runs the binary and the library on real servers under a seeded
// schedule of faults. It holds only tests; scripts/torture runs them at any size.
//
// Each database is a site, with one "surety run" and two workers (./worker). A
// site's messages go through every broker to the next site's inbox, and to a
// webhook. Its sagas, TCC and XA transactions span other sites' databases. When
// the faults have ended, ./check judges what the business tables say.
package torture
