package store

// Outbox is the lane of outbound messages.
const Outbox = "outbox"

// InboxLane is the lane of one subscriber's parked messages.
func InboxLane(subscriber string) string { return inboxPrefix + subscriber }

const inboxPrefix = "inbox:"

// ParkedNews is what to [Store.Wake] after a change to a lane's parked rows.
func ParkedNews(lane string) string { return "parked " + lane }
