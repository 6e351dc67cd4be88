# SeaweedFS, open to anonymous requests.
program=weed
url="http://127.0.0.1:$port"

create() {
	mkdir data
	echo '{"identities": [{"name": "anonymous", "actions": ["Admin", "Read", "Write", "List", "Tagging"]}]}' >"$conf"
}

serve() {
	exec weed server -dir="$dir/data" -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false \
		-filer.localSocket="$dir/filer.sock" -s3.localSocket="$dir/s3.sock" \
		-s3 -s3.config="$conf" -s3.port="$port" -s3.port.grpc=$((port + 1)) -s3.port.iceberg=0 \
		-master.port=$((port + 2)) -master.port.grpc=$((port + 3)) -master.volumeSizeLimitMB=256 \
		-volume.port=$((port + 4)) -volume.port.grpc=$((port + 5)) -volume.max=2000 -volume.preStopSeconds=0 \
		-filer.port=$((port + 6)) -filer.port.grpc=$((port + 7))
}

ready() { listening "$port"; }

# SeaweedFS has no setting for where these sockets go.
ended() {
	local offset
	for offset in {0..9}; do rm -f /tmp/seaweedfs-*-grpc-$((port + offset)).sock; done
}
