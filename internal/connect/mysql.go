package connect

import (
	"cmp"
	"database/sql"
	"slices"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/surety-tx/surety/internal/endpoint"
	"github.com/surety-tx/surety/sqldb"
)

func (db *Database) openMySQL(url string, opts Options) error {
	u, err := endpoint.Parse(url, endpoint.Syntax{
		Schemes: []string{"mysql", "mariadb"}, Params: []string{"socket"}, ForeignParams: true, DefaultPort: "3306",
	})
	if err != nil {
		return err
	}
	config, err := mysqlConfig(u)
	if err != nil {
		return err
	}
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return u.Errorf("%w", err)
	}
	db.useSQL(sql.OpenDB(connector), sqldb.MySQL, opts)
	return nil
}

func mysqlConfig(u *endpoint.URL) (*mysql.Config, error) {
	if u.Path == "" || strings.Contains(u.Path, "@") {
		return nil, u.Errorf("it names no database: write mysql://USER:PASSWORD@HOST:PORT/NAME")
	}
	_, query, _ := strings.Cut(u.Target(), "?")
	if strings.Contains("&"+query, "&strict=") { // the driver would panic
		return nil, u.Errorf("the driver no longer has the parameter strict: remove it, or set sql_mode")
	}
	// The driver takes the last slash for the start of the database's name.
	config, err := mysql.ParseDSN("/?parseTime=true&" + strings.ReplaceAll(query, "/", "%2F"))
	if err != nil {
		return nil, u.Errorf("a parameter has a wrong value: use those of go-sql-driver/mysql, such as tls=true")
	}
	// The driver would run SET password = VALUE.
	for name := range config.Params {
		if slices.Contains([]string{"user", "username", "password", "pwd"}, strings.ToLower(name)) {
			return nil, u.Errorf("the user and password are no parameters: write mysql://USER:PASSWORD@HOST:PORT/NAME")
		}
	}
	config.User, config.Passwd, config.Addr, config.DBName = u.User, u.Password, u.Hosts[0], u.Path
	if socket, ok := u.Param("socket"); ok {
		config.Net, config.Addr = "unix", socket
	}
	// Parsing took the name for the certificate from the driver's default address.
	config.TLS = nil
	if u.HasTLS() {
		if config.TLS, err = u.TLS(true); err != nil {
			return nil, err
		}
	}
	config.Timeout = cmp.Or(config.Timeout, connectTimeout)
	config.Logger = &mysql.NopLogger{} // what it would print is also returned
	return config, nil
}
