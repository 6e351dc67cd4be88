package sqlconn

import (
	"fmt"

	"github.com/surety-tx/surety/internal/store"
	"github.com/surety-tx/surety/internal/store/mysql"
	"github.com/surety-tx/surety/internal/store/postgres"
	"github.com/surety-tx/surety/internal/store/sqlite"
)

// Dialect returns the dialect of that name.
func Dialect(name string) (*store.Dialect, error) {
	switch name {
	case "postgres":
		return postgres.Dialect(), nil
	case "mysql":
		return mysql.Dialect(), nil
	case "sqlite":
		return sqlite.Dialect(), nil
	}
	return nil, fmt.Errorf("database %q is not supported: use postgres, mysql (also for MariaDB) or sqlite", name)
}
