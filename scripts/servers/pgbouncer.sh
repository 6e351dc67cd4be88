# Stands in front of the server in SURETY_TEST_POSTGRES.
program=pgbouncer
refuses_root

create() {
	local pattern='^postgres(ql)?://([^:@]+):([^@]*)@([^:/]+):([0-9]+)/([^?]*)'
	[[ ${SURETY_TEST_POSTGRES:-} =~ $pattern ]] ||
		fail "PgBouncer needs SURETY_TEST_POSTGRES as postgres://USER:PASSWORD@HOST:PORT/DATABASE"
	local part=("${BASH_REMATCH[@]}")
	url="postgres://${part[2]}:${part[3]}@127.0.0.1:$port/${part[6]}?sslmode=disable"
	echo "\"${part[2]}\" \"${part[3]}\"" >users
	cat >"$conf" <<-CONF
		[databases]
		* = host=${part[4]} port=${part[5]}
		[pgbouncer]
		listen_addr = 127.0.0.1
		listen_port = $port
		unix_socket_dir =
		auth_type = md5
		auth_file = $dir/users
		pool_mode = transaction
		server_round_robin = 1
		max_client_conn = 600
		default_pool_size = 10
	CONF
}

serve() { exec "${as_user[@]}" pgbouncer "$conf"; }

ready() { listening "$port"; }
