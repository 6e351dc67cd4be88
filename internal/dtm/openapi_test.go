package dtm

import (
	"encoding/json"
	"maps"
	"net/http"
	"path"
	"slices"
	"sync"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/surety-tx/surety/internal/dbtest"
)

var loadOpenAPI = sync.OnceValues(func() (*openapi3.T, error) {
	return openapi3.NewLoader().LoadFromFile("../../docs/coordinator.openapi.yaml")
})

func openAPI(t testing.TB) *openapi3.T {
	t.Helper()
	doc, err := loadOpenAPI()
	dbtest.Must(t, err)
	return doc
}

func checkAgainstSchema(t testing.TB, content openapi3.Content, text []byte) {
	t.Helper()
	var value any
	dbtest.Must(t, json.Unmarshal(text, &value))
	if err := content.Get("application/json").Schema.Value.VisitJSON(value); err != nil {
		t.Errorf("the OpenAPI file does not allow %.300s: %.300v", text, err)
	}
}

func checkAnswerAgainstOpenAPI(t testing.TB, request *http.Request, status int, body []byte) {
	t.Helper()
	item := openAPI(t).Paths.Value("/" + path.Base(request.URL.Path))
	if item == nil || item.GetOperation(request.Method) == nil {
		if status != http.StatusNotFound && status != http.StatusMethodNotAllowed {
			t.Errorf("%s %s is not in the OpenAPI file, and answered %d", request.Method, request.URL.Path, status)
		}
		return
	}
	response := item.GetOperation(request.Method).Responses.Status(status)
	if response == nil {
		t.Errorf("the OpenAPI file has no answer %d for %s: %s", status, request.URL.Path, body)
		return
	}
	if response.Value.Content != nil {
		checkAgainstSchema(t, response.Value.Content, body)
	}
}

func checkRequestAgainstOpenAPI(t testing.TB, operation string, body []byte) {
	t.Helper()
	checkAgainstSchema(t, openAPI(t).Paths.Value("/"+operation).Post.RequestBody.Value.Content, body)
}

// The other tests check each request and answer against the file.
func TestOpenAPIFileHasTheHandlersOperationsAndFields(t *testing.T) {
	doc := openAPI(t)
	dbtest.Must(t, doc.Validate(t.Context()))
	served, documented := map[string]string{}, map[string]string{}
	for name, op := range operations() {
		served["/"+name] = op.method
	}
	for name, item := range doc.Paths.Map() {
		for method := range item.Operations() {
			documented[name] += method
		}
	}
	if !maps.Equal(served, documented) {
		t.Errorf("it serves %v, and the file has %v", served, documented)
	}
	for schema, known := range map[string]fields{"Transaction": new(request).fields(), "Registration": new(registration).fields()} {
		got, want := slices.Sorted(maps.Keys(doc.Components.Schemas[schema].Value.Properties)), slices.Sorted(maps.Keys(known))
		if !slices.Equal(got, want) {
			t.Errorf("%s has the fields %q, and the handler reads %q", schema, got, want)
		}
	}
}
