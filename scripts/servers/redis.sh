program=redis-server
url="redis://127.0.0.1:$port"

create() {
	cat >"$conf" <<-CONF
		bind 127.0.0.1
		port $port
		dir "$dir"
		save ""
	CONF
	if durable; then printf '%s\n' 'appendonly yes' 'appendfsync always' >>"$conf"; fi
}

serve() { exec redis-server "$conf"; }

ready() { logged 'Ready to accept connections'; }
