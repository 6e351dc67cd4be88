package simulate

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"text/tabwriter"
	"time"
)

var (
	faults    = flag.Int("faults", 5000, "run worlds until this many faults have struck")
	seed      = flag.Uint64("seed", 1, "what the worlds follow from")
	workers   = flag.Int("workers", runtime.GOMAXPROCS(0), "how many processes run worlds")
	patience  = flag.Duration("shrink", time.Minute, "how long to shrink a failing world; 0 only reports it")
	keepGoing = flag.Bool("keep-going", false, "report every world that fails, and not just the first")
	graveness = flag.Float64("grave", 1, "multiplies the chance of each fault that is more than a lost or delayed call")
	tries     = flag.Int("tries", 1, "with -world, run it until it fails, at most this often")
	oneWorld  = flag.Int("world", -1, "run only the world with this number, and keep its trace")
	onlyWork  = listFlag("work", "the work of every world, and any scenes", slices.Concat(allWork, sceneNames))
	onlyKinds = listFlag("kinds", "the only faults", faultKinds)
	isWorker  = flag.Bool("worker", false, "set by the run for its own processes")
)

// list is a flag that takes some of a few names.
type list[T ~string] struct {
	name   string
	values []T
}

func (l *list[T]) args() (args []string) {
	for _, value := range l.values {
		args = append(args, fmt.Sprintf("-%s=%s", l.name, value))
	}
	return args
}

func listFlag[T ~string](name, usage string, all []T) *list[T] {
	l := &list[T]{name: name}
	flag.Func(name, fmt.Sprintf("%s, with commas between: any of %v", usage, all), func(text string) error {
		for value := range strings.SplitSeq(text, ",") {
			if !slices.Contains(all, T(value)) {
				return fmt.Errorf("%q is none of %v", value, all)
			}
			l.values = append(l.values, T(value))
		}
		return nil
	})
	return l
}

func TestPromisesHoldInSimulation(t *testing.T) {
	// With one thread, goroutines run in much the same order each time.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	if *isWorker {
		serve(t)
		return
	}
	if *workers < 1 || *faults < 1 {
		t.Fatal("-workers and -faults must be 1 or more")
	}
	start, all := time.Now(), newTotals()
	if *oneWorld >= 0 {
		all.add(replay(t, *oneWorld))
	} else {
		runWorkers(t, all)
		fmt.Printf("Took %s, and %s of CPU.\n", time.Since(start).Round(time.Second), all.cpu.Round(time.Second))
	}
	all.print()
	switch failed := all.failed; {
	case failed != nil:
		t.Errorf("world %d of seed %d broke a promise: replay it with the same flags and -world=%[1]d -tries=20", failed.Number, *seed)
		if *patience > 0 {
			shrink(t, *failed, *patience)
		}
	case !t.Failed() && *oneWorld < 0 && onlyWork.values == nil && onlyKinds.values == nil:
		if missing := all.missing(); len(missing) > 0 {
			t.Errorf("the run proves too little, since it had none of these: %s", strings.Join(missing, "; "))
		}
	}
}

// replay runs one world until it fails, since what a seed does not fix may matter.
func replay(t *testing.T, number int) (r report) {
	s := newStock(t)
	for try := 1; ; try++ {
		r = s.simulate(t, plan{Seed: *seed, Number: number, Traced: try >= *tries})
		if len(r.Violations) > 0 {
			fmt.Printf("It failed at try %d.\n", try)
			return r
		}
		if try >= *tries {
			keepTrace(r)
			return r
		}
	}
}

func keepTrace(r report) {
	file, err := os.CreateTemp(os.Getenv("SURETY_TEST_KEEP"), fmt.Sprintf("simulate-%d-%d-*.txt", *seed, r.Number))
	must(err)
	_, err = file.WriteString(r.Trace)
	must(errors.Join(err, file.Close()))
	fmt.Println("Every call, fault and log line is in", file.Name())
}

// serve runs the worlds whose numbers come on the standard input, and writes their reports to file 3.
func serve(t *testing.T) {
	numbers, reports := json.NewDecoder(os.Stdin), json.NewEncoder(os.NewFile(3, "reports"))
	s := newStock(t)
	for number := 0; numbers.Decode(&number) == nil; {
		must(reports.Encode(s.simulate(t, plan{Seed: *seed, Number: number})))
	}
}

// runWorkers runs worlds until enough faults have struck, or one has failed.
func runWorkers(t *testing.T, all *totals) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var running sync.WaitGroup
	for range *workers {
		running.Go(func() {
			if err := runWorker(ctx, all); err != nil && ctx.Err() == nil {
				t.Error(err)
				cancel()
			}
		})
	}
	running.Wait()
}

func runWorker(ctx context.Context, all *totals) error {
	self, err := os.Executable()
	must(err)
	cmd := exec.CommandContext(ctx, self, "-test.run=^TestPromisesHoldInSimulation$", "-worker", fmt.Sprint("-seed=", *seed), fmt.Sprint("-grave=", *graveness))
	cmd.Args = slices.Concat(cmd.Args, onlyWork.args(), onlyKinds.args())
	cmd.Env = append(os.Environ(), "GOMAXPROCS=1", "GOGC=800")
	var output bytes.Buffer
	read, write, err := os.Pipe()
	must(err)
	defer read.Close()
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = &output, &output, []*os.File{write}
	numbers, err := cmd.StdinPipe()
	must(err)
	must(cmd.Start())
	must(write.Close())

	reports := json.NewDecoder(read)
	number, more := all.next()
	for ; more; number, more = all.next() {
		var r report
		if json.NewEncoder(numbers).Encode(number) != nil || reports.Decode(&r) != nil {
			break
		}
		all.add(r)
	}
	numbers.Close()
	err = cmd.Wait()
	all.used(cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime())
	if err != nil || more {
		return fmt.Errorf("world %d of seed %d ended its process (%v):\n%s", number, *seed, err, &output)
	}
	return nil
}

// totals add up the worlds' reports.
type totals struct {
	mu                    sync.Mutex
	begun, worlds, faults int
	virtual, cpu          time.Duration
	struck                map[faultKind]map[string]int
	seen                  map[string]int
	failed                *report
}

func newTotals() *totals {
	all := &totals{struck: map[faultKind]map[string]int{}, seen: map[string]int{}}
	for _, kind := range faultKinds {
		all.struck[kind] = map[string]int{}
	}
	return all
}

// leastWorlds give each kind of work its turn twice, however few faults are asked for.
var leastWorlds = 2 * (len(allWork) - 1)

// next returns the number of a world to run, unless the run is over.
func (all *totals) next() (number int, more bool) {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.begun++
	return all.begun - 1, (all.failed == nil || *keepGoing) && (all.faults < *faults || all.begun <= leastWorlds)
}

func (all *totals) used(cpu time.Duration) {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.cpu += cpu
}

func (all *totals) add(r report) {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.worlds++
	all.virtual += r.Virtual
	for kind, calls := range r.Struck {
		for call, n := range calls {
			all.struck[kind][call] += n
			all.faults += n
		}
	}
	for what, n := range r.Seen {
		all.seen[what] += n
	}
	if len(r.Violations) == 0 {
		return
	}
	all.failed = cmp.Or(all.failed, &r)
	fmt.Printf("World %d: %s\n", r.Number, r.Settings)
	for _, f := range r.Story {
		if f.isGrave() {
			fmt.Println(f)
		}
	}
	printViolations(r)
	keepTrace(r)
	fmt.Println()
}

// expected is what every run must have seen.
var expected = []string{
	"messages by way of webhook", "messages by way of mirror", "messages by way of audit", "messages by way of inbox", "messages by way of batch",
	"messages that met no fault", "repeats at webhook", "batches of several messages",
	"saga completed", "saga compensated", "workflow completed", "workflow compensated", "tcc committed", "tcc rolled back",
	"ticks of a schedule", "calls that filled a concurrency",
	"rows cleaned from history", "rows cleaned from inbox", "rows cleaned from transactions",
}

func (all *totals) missing() (missing []string) {
	for _, kind := range faultKinds {
		if len(all.struck[kind]) == 0 {
			missing = append(missing, string(kind))
		}
	}
	for _, what := range expected {
		if all.seen[what] == 0 {
			missing = append(missing, what)
		}
	}
	return missing
}

func (all *totals) print() {
	fmt.Printf("Seed %d: %d faults struck in %d worlds and %s of virtual time.\n\n", *seed, all.faults, all.worlds, all.virtual.Round(time.Second))
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprint(table, "fault\t")
	for _, call := range callKinds {
		fmt.Fprint(table, call.name, "\t")
	}
	fmt.Fprintln(table, "all\t")
	for _, kind := range faultKinds {
		fmt.Fprint(table, kind, "\t")
		sum := 0
		for _, call := range callKinds {
			fmt.Fprint(table, all.struck[kind][call.name], "\t")
			sum += all.struck[kind][call.name]
		}
		fmt.Fprint(table, sum, "\t\n")
	}
	table.Flush()
	fmt.Println("\nJudged:")
	for _, what := range slices.Sorted(maps.Keys(all.seen)) {
		fmt.Printf("%9d  %s\n", all.seen[what], what)
	}
}
