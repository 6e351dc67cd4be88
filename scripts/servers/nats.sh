program=nats-server
url="nats://127.0.0.1:$port"
stop_signal=INT

create() {
	cat >"$conf" <<-CONF
		listen: "127.0.0.1:$port"
		jetstream { store_dir: "$dir/data" }
	CONF
}

serve() { exec nats-server --config "$conf"; }

ready() { listening "$port"; }
