// Package plan is what the torture run tells its workers.
package plan

import "time"

// These are short, so that a run of minutes sees many recoveries. Twenty attempts
// last about four seconds, which many outages outlast.
const (
	RetryMin    = 20 * time.Millisecond
	RetryMax    = 400 * time.Millisecond
	SendTimeout = 3 * time.Second
)

// Poison begins the id of a message that its receiver always refuses.
const Poison = "poison"

// Idle is what a worker prints when its last job has ended.
const Idle = "the workload has ended"

// Worker is one worker's settings.
type Worker struct {
	// Databases maps each site to the URL by which this worker reaches it.
	Databases map[string]string
	// Previous sends it messages, Next has its participants, and Branches have
	// its XA branches.
	Home, Previous, Next string
	Branches             [2]string
	Destinations         []Destination
	// Pace is the mean pause between two jobs of one kind, and Keep the retention.
	Lease, Pace, Keep time.Duration
	// Poison has it begin with a dead letter for each destination.
	Poison bool
	// It starts no more work once StopFile exists.
	StopFile string
}

// Destination is a broker or the webhook. A site's topic on it is SITE.NAME.
type Destination struct {
	Name, URL string
	Subscribe bool
}
