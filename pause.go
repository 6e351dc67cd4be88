package surety

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/surety-tx/surety/internal/store"
	"github.com/surety-tx/surety/internal/suggest"
)

// ErrRouteNotFound means that relays are running and none has the named route.
var ErrRouteNotFound = errors.New("no such route")

// RouteAction is an operator's request for a route.
type RouteAction struct {
	Route string
	// By and Reason go into the history.
	By, Reason string
}

// PauseRoute stops every engine sending on a route, within about a second and
// until it is resumed. Its messages wait, and lose no attempts. Changed is 0 if
// it was paused already. While no relay runs, any name is accepted.
func (s *Store) PauseRoute(ctx context.Context, a RouteAction) (ActionResult, error) {
	return s.setPaused(ctx, a, true)
}

// ResumeRoute ends a pause. Changed is 0 if there was none.
func (s *Store) ResumeRoute(ctx context.Context, a RouteAction) (ActionResult, error) {
	return s.setPaused(ctx, a, false)
}

func (s *Store) setPaused(ctx context.Context, a RouteAction, paused bool) (result ActionResult, err error) {
	if a.Route == "" {
		return result, fmt.Errorf(`%w: name one, such as "default"`, ErrRouteNotFound)
	}
	if err := store.CheckText("a route's name", a.Route, store.MaxName); err != nil {
		return result, fmt.Errorf("%w: %w", ErrRouteNotFound, err)
	}
	engines, err := s.engines(ctx)
	if err != nil {
		return result, err
	}
	pauses, err := s.inner().Pauses(ctx)
	if err != nil {
		return result, err
	}
	var names []string
	for _, engine := range engines {
		for _, route := range engine.Routes {
			names = append(names, route.Route)
		}
	}
	if slices.Sort(names); len(names) > 0 && pauses[a.Route] == 0 && !slices.Contains(names, a.Route) {
		return result, fmt.Errorf("%w: no running relay has %q: %s", ErrRouteNotFound, a.Route, suggest.Hint(a.Route, slices.Compact(names)))
	}
	defer s.inner().Wake(store.ParkedNews(store.Outbox))
	changed, err := s.inner().SetPaused(ctx, a.Route, paused, store.Note{By: a.By, Reason: a.Reason})
	if changed {
		result.Changed = 1
	}
	return result, err
}
