program=postgres
url="postgres://$user:$password@127.0.0.1:$port/postgres?sslmode=disable"
stop_signal=INT # TERM would wait for every client to leave
refuses_root

create() {
	echo "$password" >password
	give_dir_to_user
	# md5, because SCRAM makes each of many short connections slow.
	"${as_user[@]}" initdb --pgdata data --username "$user" --pwfile password --auth md5 \
		--encoding UTF8 --locale C.UTF-8 --no-sync
	echo "include '$conf'" >>data/postgresql.conf
	cat >"$conf" <<-CONF
		listen_addresses = '127.0.0.1'
		port = $port
		unix_socket_directories = ''
		max_connections = 600
		max_prepared_transactions = 600
		dynamic_shared_memory_type = mmap
		timezone = 'UTC'
	CONF
	durable || printf '%s\n' 'fsync = off' 'full_page_writes = off' >>"$conf"
}

serve() { exec "${as_user[@]}" postgres -D "$dir/data"; }

ready() { pg_isready --host 127.0.0.1 --port "$port" --username "$user" --dbname postgres; }

# A crash leaves a shared memory segment, and a lock file that PostgreSQL
# honours for as long as the dead process is not reaped.
ended() {
	[ -e data/postmaster.pid ] || return 0
	ipcrm --shmem-id "$(awk 'NR == 7 { print $2 }' data/postmaster.pid)" || true
	rm data/postmaster.pid
}
