package export

import (
	"fmt"
	"net/url"
	"os"
	"strings"
)

// protocol is how a signal is pushed.
type protocol int

const (
	none protocol = iota
	overHTTP
	overGRPC
)

// protocolOf reads the variables that the exporters leave to their caller. A
// signal, TRACES or METRICS, is pushed only if one of them asks for it.
func protocolOf(signal string) (protocol, error) {
	choice := "OTEL_" + signal + "_EXPORTER"
	exporter := strings.ToLower(strings.TrimSpace(os.Getenv(choice)))
	name, endpoint := otlpVariable(signal, "ENDPOINT")
	switch {
	case strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true"), exporter == "none", exporter == "" && endpoint == "":
		return none, nil
	case exporter == "prometheus" && signal == "METRICS":
		return none, nil // the listener serves them in any case
	case exporter != "" && exporter != "otlp":
		return none, fmt.Errorf(`%s is %q: use "otlp" or "none"`, choice, exporter)
	}
	// An exporter would go on to its default address.
	if u, err := url.Parse(endpoint); endpoint != "" && (err != nil || u.Host == "" || (u.Scheme != "http" && u.Scheme != "https")) {
		return none, fmt.Errorf("%s is not an HTTP URL: use one such as http://collector:4318", name)
	}
	switch name, value := otlpVariable(signal, "PROTOCOL"); strings.ToLower(value) {
	case "", "http/protobuf":
		return overHTTP, nil
	case "grpc":
		return overGRPC, nil
	default:
		return none, fmt.Errorf(`%s is %q: use "http/protobuf" or "grpc"`, name, value)
	}
}

// otlpVariable returns the signal's own variable if it is set, or else the common one.
func otlpVariable(signal, setting string) (name, value string) {
	if name = "OTEL_EXPORTER_OTLP_" + signal + "_" + setting; os.Getenv(name) == "" {
		name = "OTEL_EXPORTER_OTLP_" + setting
	}
	return name, strings.TrimSpace(os.Getenv(name))
}
