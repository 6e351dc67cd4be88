# One set of flags for build, vet, lint and tests, so that they share one compile.
#
# The race detector leaves out SQLite's C, translated to Go, which it would slow
# down tenfold, and large generated packages.
GOFLAGS="$(go env GOFLAGS) -race"
for unwatched in modernc.org/sqlite/lib modernc.org/libc/... github.com/aws/... github.com/chromedp/cdproto/...; do
	GOFLAGS+=" -gcflags=$unwatched=-race=false"
done
export GOFLAGS
