package check

import "time"

// clockSlack covers a database whose clock counts whole milliseconds.
const clockSlack = 2 * time.Millisecond

type line struct{ source, destination, key string }

func (s Sent) line() line { return line{s.Source, s.Destination, s.Key} }

func (v *Verdict) messages(e Evidence) {
	sent := make(map[string]Sent, len(e.Sent))
	poisoned := map[line]bool{}
	for _, s := range e.Sent {
		sent[s.ID] = s
		poisoned[s.line()] = poisoned[s.line()] || s.Poison
	}
	arrived := v.arrivals(e, sent)

	standing := map[string]Standing{}
	for _, m := range e.Messages {
		standing[m.ID] = m
	}
	for _, s := range e.Sent {
		switch m, stands := standing[s.ID]; {
		case !arrived[s.ID] && !stands:
			v.broke("P2", "lost by way of "+s.Destination, "%q of %s", s.ID, s.Source)
		case s.Poison && (m.State != "dead" || m.Error == ""):
			v.broke("P2", "a refused message is no dead letter with a reason", "%+v", m)
		case stands && !poisoned[s.line()]:
			v.broke("P7", "a good message is "+m.State, "%q of %s to %s, key %q: %s", s.ID, s.Source, s.Destination, s.Key, m.Error)
		}
	}
}

func (v *Verdict) arrivals(e Evidence, sent map[string]Sent) (arrived map[string]bool) {
	arrived = make(map[string]bool, len(sent))
	last := map[line]int{}
	for _, r := range e.Received {
		s, committed := sent[r.ID]
		if !committed {
			v.broke("P1", "arrived without a commit", "%q by way of %s", r.ID, r.Destination)
			continue
		}
		v.intact(s, r)
		since, calm := e.Calm[s.Source]
		calm = calm && s.At.After(since) && r.Destination == Webhook
		switch {
		case !arrived[r.ID]:
			if calm {
				v.Seen["messages that met no fault"]++
			}
			v.Seen["messages by way of "+r.Destination]++
			if s.Key != "" && s.Number != last[s.line()]+1 {
				v.broke("P3", "out of order by way of "+r.Destination, "key %q of %s: number %d came after %d, at %s",
					s.Key, s.Source, s.Number, last[s.line()], r.At.UTC().Format(time.StampMilli))
			}
			arrived[r.ID], last[s.line()] = true, max(s.Number, last[s.line()])
		case r.Destination != Webhook:
			v.broke("P4", "took effect twice", "%q by way of %s", r.ID, r.Destination)
		case calm:
			v.broke("P2", "delivered twice with no fault", "%q of %s", r.ID, r.Source)
		default:
			v.Seen["repeats at the webhook"]++
		}
	}
	return arrived
}

func (v *Verdict) intact(s Sent, r Received) {
	switch {
	case r.Digest != s.Digest || r.Source != s.Source || r.Destination != s.Destination || r.Key != s.Key:
		v.broke("P8", "changed on the way", "sent %+v, received %+v", s, r)
	case r.Stamp.Before(s.At.Add(-clockSlack)) || r.Stamp.After(r.At.Add(clockSlack)):
		v.broke("P8", "has the wrong time", "%q says %s, was enqueued after %s and arrived at %s", r.ID, r.Stamp, s.At, r.At)
	case r.At.Before(s.At.Add(s.Delay - clockSlack)):
		v.broke("P8", "arrived before its time", "%q after %s of %s", r.ID, r.At.Sub(s.At), s.Delay)
	}
}
