package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"runtime/pprof"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/surety-tx/surety/bench/internal/report"
)

// measure times work on count units, and records their rate and costs.
func (t *trial) measure(ctx context.Context, count int, work func() error) error {
	debug.FreeOSMemory()
	if err := os.WriteFile("/proc/self/clear_refs", []byte("5"), 0); err != nil { // resets the peak
		return err
	}
	if t.Profile != "" {
		file, err := os.Create(t.Profile)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	before, err := t.totals(ctx)
	if err != nil {
		return err
	}
	start, cpu := time.Now(), ownCPU()
	if err := work(); err != nil {
		return err
	}
	elapsed, cpu := time.Since(start), ownCPU()-cpu
	after, err := t.totals(ctx)
	n := float64(count)
	t.sample = report.Sample{
		Value: n / elapsed.Seconds(), PeakMB: after.PeakMB, RoundTrips: (after.RoundTrips - before.RoundTrips) / n,
		Commits: (after.Commits - before.Commits) / n, WALBytes: (after.WALBytes - before.WALBytes) / n,
		ClientCPU: float64(cpu.Microseconds()) / n, ServerCPU: (after.ServerCPU - before.ServerCPU) / n,
	}
	return err
}

var peakSize = regexp.MustCompile(`VmHWM:\s*(\d+) kB`)

// totals reads the costs so far. Commits are those that wrote.
func (t *trial) totals(ctx context.Context) (s report.Sample, err error) {
	status, err := os.ReadFile("/proc/self/status")
	if err != nil {
		return s, err
	}
	kB, err := strconv.ParseFloat(string(peakSize.FindSubmatch(status)[1]), 64)
	if err != nil {
		return s, err
	}
	s = report.Sample{PeakMB: kB * 1024 / 1e6, RoundTrips: float64(t.roundTrips.Load())}
	if server, ok := t.Servers[t.database]; ok {
		s.ServerCPU = cpuMicros(server.PID)
	}
	if t.database != "postgres" {
		return s, nil
	}
	err = t.admin.QueryRow(ctx, `SELECT pg_snapshot_xmax(pg_current_snapshot())::text::float8, (pg_current_wal_insert_lsn() - '0/0')::float8`).
		Scan(&s.Commits, &s.WALBytes)
	return s, err
}

func ownCPU() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only for wrong arguments
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// cpuMicros is the time of a process and of its children, living or dead.
func cpuMicros(pid int) (total float64) {
	const microsPerTick = 10_000
	files, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, file := range files {
		stat, err := os.ReadFile(file)
		if err != nil {
			continue // it has ended
		}
		// After the name come the state, the parent, and from the 12th on four times.
		fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
		if file != fmt.Sprintf("/proc/%d/stat", pid) && fields[1] != strconv.Itoa(pid) {
			continue
		}
		for _, field := range fields[11:15] {
			ticks, _ := strconv.ParseFloat(field, 64)
			total += ticks * microsPerTick
		}
	}
	return total
}

// roundTrips counts pgx's statements, and its batches as one each.
type roundTrips struct{ atomic.Int64 }

func (r *roundTrips) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	r.Add(1)
	return ctx
}

func (r *roundTrips) TraceBatchStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceBatchStartData) context.Context {
	r.Add(1)
	return ctx
}

func (*roundTrips) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData)     {}
func (*roundTrips) TraceBatchQuery(context.Context, *pgx.Conn, pgx.TraceBatchQueryData) {}
func (*roundTrips) TraceBatchEnd(context.Context, *pgx.Conn, pgx.TraceBatchEndData)     {}
