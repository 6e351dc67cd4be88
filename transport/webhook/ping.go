package webhook

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/surety-tx/surety/transport"
)

// Ping checks that the server answers, with a certificate that is trusted. It
// asks "OPTIONS *", which reaches no handler that could take it for a message,
// and so says nothing of the URL's path or credentials.
func (t *Transport) Ping(ctx context.Context) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodOptions, t.url.Target(), nil)
	if err != nil {
		return t.url.Errorf("it cannot be requested")
	}
	request.URL = &url.URL{Scheme: request.URL.Scheme, Host: request.URL.Host, Path: "*"}
	if proxy, _ := http.ProxyFromEnvironment(request); proxy != nil && request.URL.Scheme == "http" {
		request.URL.Path = "" // the form in which a proxy passes it on
	}
	request.Header.Set("User-Agent", "Surety")
	response, err := t.client.Do(request)
	if err != nil {
		if outer, ok := errors.AsType[*url.Error](err); ok {
			err = outer.Err
		}
		return fmt.Errorf("no answer from %s: %w", t.url, err)
	}
	defer response.Body.Close()
	if statusOf(response.StatusCode) == transport.Unknown {
		return fmt.Errorf("%s answered %d", t.url, response.StatusCode)
	}
	return nil
}
