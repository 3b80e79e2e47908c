package batch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"launcherd/internal/batch/rows"
)

const (
	maxOutstandingBytes = 128 << 20 // of rows, past which no further one is read
	syncEvery           = 10 * time.Second
)

// companies are the most rows that are outstanding in each round. A row that
// crashes workers fails those beside it too, so whatever was lost to crashes is
// sent again in ever smaller company, until only the culprit fails.
var companies = []int{maxOutstanding, 16, 1}

// A task is a row to be sent.
type task struct {
	rows.Row
	number int // in the whole input, from 0
}

type result struct {
	task
	reply
}

// A sender is the state of Send. One goroutine has all of it but the client.
type sender struct {
	*Run
	show     func(Progress)
	client   atomic.Pointer[client]
	outlooks chan outlook
	outlook  outlook
	lookedAt time.Time
	breaker  breaker
	suspects set // for the next round

	todo    int
	serving time.Duration // for which the model has been ready
}

// Send sends the rows that have no answer yet, and writes each result as it comes.
func (r *Run) Send(ctx context.Context, service Service, show func(Progress)) error {
	s := &sender{Run: r, show: show, outlooks: make(chan outlook), outlook: service.look(ctx, r.models), lookedAt: time.Now()}
	if s.outlook.endpoint == "" {
		return s.outlook.down
	}
	s.client.Store(service.connect(s.outlook.endpoint))
	defer func() { s.client.Load().http.CloseIdleConnections() }()
	if err := s.client.Load().admit(ctx, r.Models); err != nil {
		return err
	}
	if err := remove(r.errors.path); err != nil {
		return err
	}
	s.breaker = breaker{tolerated: r.MaxFailed, proven: r.answered.size > 0}
	s.todo = r.Pending()
	defer func(began time.Time) { r.summary.Seconds = time.Since(began).Seconds() }(time.Now())

	ctx, finish := context.WithCancel(ctx)
	defer finish()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return service.watch(ctx, r.models, s.outlooks) })
	group.Go(func() error { return r.syncOften(ctx) })
	group.Go(func() error {
		defer finish()
		return s.rounds(ctx)
	})
	return group.Wait()
}

func (s *sender) rounds(ctx context.Context) error {
	before := set{bits: slices.Clone(s.answered.bits)}
	due := func(row int) bool { return s.wanted(row) && !before.has(row) }
	for _, company := range companies {
		if err := s.round(ctx, due, company); err != nil || s.suspects.size == 0 {
			return err
		}
		suspects := s.suspects
		due, s.suspects = suspects.has, set{}
	}
	return nil
}

func (s *sender) round(ctx context.Context, due func(row int) bool, company int) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	tasks, results := make(chan task), make(chan result)
	go func() {
		defer close(tasks)
		if err := s.feed(ctx, due, tasks); err != nil {
			stop(err)
		}
	}()

	// Once ctx has ended, the feed and the requests soon do, so nothing outlives the loop.
	for outstanding, size, more := 0, 0, true; more || outstanding > 0; {
		next := tasks
		if !more || outstanding >= min(max(s.outlook.room, 1), company) || size >= maxOutstandingBytes {
			next = nil
		}
		select {
		case t, ok := <-next:
			if more = ok; ok {
				outstanding, size = outstanding+1, size+len(t.JSON)
				s.breaker.sent(t.number)
				go func() {
					path, body := s.Form.request(rows.Members(t.JSON))
					results <- result{t, insist(ctx, s.client.Load, path, body)}
				}()
			}
		case r := <-results:
			outstanding, size = outstanding-1, size-len(r.JSON)
			if ctx.Err() != nil && r.verdict() != accept {
				continue // its failure may be our doing
			}
			if err := s.settle(r, company == 1); err != nil {
				stop(err)
			}
		case o := <-s.outlooks:
			s.heed(o)
		}
	}
	return context.Cause(ctx)
}

// feed reads the input again, for the rows that are due.
func (s *sender) feed(ctx context.Context, due func(row int) bool, tasks chan<- task) error {
	const changed = "the input has changed while it was being sent"
	input, number := s.read(), 0
	for row, err := range input.all(ctx) {
		if err != nil {
			return fmt.Errorf("%s: %w", changed, err)
		}
		if due(number) {
			select {
			case tasks <- task{row, number}:
			case <-ctx.Done():
			}
		}
		if number++; s.Limit > 0 && s.Shard.size(number) >= s.Limit && s.Limit < s.Shard.size(s.rows) {
			return nil
		}
	}
	if ctx.Err() == nil && input.digest() != s.digest {
		return errors.New(changed)
	}
	return nil
}

// settle writes a result where it belongs. An error ends the run.
func (s *sender) settle(r result, alone bool) error {
	v := r.verdict()
	if v == accept {
		line, err := s.Form.answer(r.task, r.reply)
		if err == nil {
			s.breaker.succeeded()
			return s.record(r, line)
		}
		v, r.err = reject, err
	}
	switch {
	case v == abort:
		return s.client.Load().explain(r.reply)
	case v == isolate && !alone:
		s.suspects.add(r.number)
	default:
		if err := s.recordFailure(r); err != nil {
			return err
		}
	}
	if s.breaker.failed(r.number, v == reject, s.outlook.room) {
		return fmt.Errorf("stopped, because every row fails, as did %s: %s", r.Place, r.message())
	}
	return nil
}

func (s *sender) heed(o outlook) {
	if old := s.client.Load(); o.endpoint != "" && o.endpoint != old.endpoint {
		s.client.Store(old.connect(o.endpoint))
		old.http.CloseIdleConnections()
	}
	if o.waiting == "" {
		s.serving += time.Since(s.lookedAt)
	}
	s.outlook, s.lookedAt = o, time.Now()
	s.show(s.progress(o.waiting))
}

// syncOften bounds what a crash of the node can cost. A killed process loses nothing that it has written.
func (r *Run) syncOften(ctx context.Context) error {
	for tick := time.Tick(syncEvery); ; {
		select {
		case <-tick:
			if err := r.out.Sync(); err != nil {
				return err
			}
		case <-ctx.Done():
			return nil
		}
	}
}
