// Package opstest holds the tests of the operator's API, which need engines,
// subscribers and sagas together on each database.
package opstest
