# Sourced by the other scripts: where installed programs are kept.
# Root's cache is outside its home, because PostgreSQL runs as another user.
if [ -n "${SURETY_TEST_CACHE:-}" ]; then
	cache=$SURETY_TEST_CACHE
elif [ "$(id -u)" = 0 ]; then
	cache=/var/cache/surety-test
else
	cache=${XDG_CACHE_HOME:-$HOME/.cache}/surety-test
fi
