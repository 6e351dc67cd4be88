. "$scripts/servers/mysql.sh"
program=mariadbd

create() {
	write_settings
	mariadb-install-db --defaults-file="$conf" --skip-test-db --skip-name-resolve
}
