package endpoint

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io/fs"
	"os"
)

// The TLS parameters, each the path of a PEM file.
const (
	paramCA   = "tls_ca"
	paramCert = "tls_cert"
	paramKey  = "tls_key"
)

// HasTLS reports whether the URL has any of tls_ca, tls_cert and tls_key.
func (u *URL) HasTLS() bool {
	return u.params[paramCA] != "" || u.params[paramCert] != "" || u.params[paramKey] != ""
}

// TLS returns the settings that the URL's parameters give, with no ServerName.
// secure says whether the URL asks for TLS, as by its scheme. If it does not,
// the result is nil, and a TLS parameter is an error rather than a connection
// in the clear.
func (u *URL) TLS(secure bool) (*tls.Config, error) {
	if !secure {
		if u.HasTLS() {
			return nil, u.Errorf("it has TLS parameters but does not use TLS: turn TLS on, or remove them")
		}
		return nil, nil
	}
	var files [3][]byte
	for i, param := range [...]string{paramCA, paramCert, paramKey} {
		if u.params[param] == "" {
			continue
		}
		var err error
		if files[i], err = os.ReadFile(u.params[param]); err != nil {
			// The path stays out: it may be the key itself, given by mistake.
			if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
				err = pathErr.Err
			}
			return nil, u.Errorf("cannot read the file that %s names: %w", param, err)
		}
	}
	ca, cert, key := files[0], files[1], files[2]

	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if ca != nil {
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(ca) {
			return nil, u.Errorf("the file that %s names holds no PEM certificate", paramCA)
		}
	}
	if (cert == nil) != (key == nil) {
		return nil, u.Errorf("%s and %s go together: give both", paramCert, paramKey)
	}
	if cert != nil {
		pair, err := tls.X509KeyPair(cert, key)
		if err != nil {
			return nil, u.Errorf("%s and %s: %w", paramCert, paramKey, err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}
