; The thread pool. A region is cut into numbered parts; the caller runs part 0 and offers part k to
; worker k. It then takes back any offer that is still open, so it never waits for a sleeper, and
; results do not depend on who ran what. Workers spin for a moment after each part, then park.
;
; All state is in @pool, and zero means "not started": a forked child only has to clear it.
;
; Arm reorders plain loads and stores, so each is ordered by one of these pairs of atomics:
;   the offer and its claim          publish the function, the frame, and the caller's writes;
;   the return to idle and `watch`   publish the worker's results, and free its slot;
;   giving up @pool and taking it    publish the count of workers and their locks.
; A worker writes `asleep` and reads `state`, while the caller writes `state` and reads `asleep`.
; All four are seq_cst, so at least one side sees the other's write, and no wake-up is lost.

; state (0 idle, 1 offered, 2 running), asleep, function, frame, part, lock, padding
%worker = type { i64, i64, ptr, ptr, i64, ptr, [10 x i64] }
; busy, workers started, padding, workers
%pool = type { i64, i64, [14 x i64], [255 x %worker] }

@pool = global %pool zeroinitializer, align 128

declare ptr @PyThread_allocate_lock()
declare i32 @PyThread_acquire_lock(ptr, i32)
declare void @PyThread_release_lock(ptr)

define void @tracejit_clear_pool() {
  store i64 0, ptr @pool
  store i64 0, ptr getelementptr (%pool, ptr @pool, i64 0, i32 1)
  ret void
}

define internal ptr @work(ptr %self) {
entry:
  %asleep = getelementptr %worker, ptr %self, i64 0, i32 1
  %function_at = getelementptr %worker, ptr %self, i64 0, i32 2
  %frame_at = getelementptr %worker, ptr %self, i64 0, i32 3
  %part_at = getelementptr %worker, ptr %self, i64 0, i32 4
  %lock_at = getelementptr %worker, ptr %self, i64 0, i32 5
  br label %awake
awake:
  %since = call i64 @now()
  br label %look
look:
  %state = load atomic i64, ptr %self monotonic, align 8
  %offered = icmp eq i64 %state, 1
  br i1 %offered, label %claim, label %wait
claim:
  %attempt = cmpxchg ptr %self, i64 1, i64 2 acquire monotonic
  %won = extractvalue { i64, i1 } %attempt, 1
  br i1 %won, label %run, label %awake
run:
  %function = load ptr, ptr %function_at
  %frame = load ptr, ptr %frame_at
  %part = load i64, ptr %part_at
  call void %function(ptr %frame, i64 %part)
  store atomic i64 0, ptr %self release, align 8
  br label %awake
wait:
  %time = call i64 @now()
  %waited = sub i64 %time, %since
  %eager = icmp ult i64 %waited, 30000 ; nanoseconds: about the cost of a wake-up
  br i1 %eager, label %look, label %give_way
give_way: ; to any other thread that wants this core
  call i32 @sched_yield()
  %patient = icmp ult i64 %waited, 500000
  br i1 %patient, label %look, label %doze
doze:
  store atomic i64 1, ptr %asleep seq_cst, align 8
  %last = load atomic i64, ptr %self seq_cst, align 8
  %late = icmp eq i64 %last, 1
  br i1 %late, label %undo, label %park
undo: ; whoever clears `asleep` first decides: if it was the caller, a release is on its way
  %was = atomicrmw xchg ptr %asleep, i64 0 seq_cst
  %unseen = icmp eq i64 %was, 1
  br i1 %unseen, label %awake, label %park
park:
  %lock = load ptr, ptr %lock_at
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  br label %awake
}

; Starts workers until there are `wanted`, or no more can be had. Returns how many to use.
define internal i64 @hire(i64 %wanted) {
entry:
  %started_at = getelementptr %pool, ptr @pool, i64 0, i32 1
  %most = call i64 @llvm.umin.i64(i64 %wanted, i64 255)
  br label %count
count:
  %started = load i64, ptr %started_at
  %short = icmp ult i64 %started, %most
  br i1 %short, label %allocate, label %done
allocate:
  %lock = call ptr @PyThread_allocate_lock()
  %no_lock = icmp eq ptr %lock, null
  br i1 %no_lock, label %done, label %start
start:
  %worker = getelementptr %pool, ptr @pool, i64 0, i32 3, i64 %started
  store %worker zeroinitializer, ptr %worker
  %lock_at = getelementptr %worker, ptr %worker, i64 0, i32 5
  store ptr %lock, ptr %lock_at
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  %running = call i1 @start_thread(ptr @work, ptr %worker)
  br i1 %running, label %record, label %done
record:
  %more = add i64 %started, 1
  store i64 %more, ptr %started_at
  br label %count
done:
  %usable = call i64 @llvm.umin.i64(i64 %started, i64 %most)
  ret i64 %usable
}

define internal void @run_parts(ptr %function, ptr %frame, i64 %first, i64 %stop) {
entry:
  br label %test
test:
  %part = phi i64 [ %first, %entry ], [ %next, %run ]
  %more = icmp ult i64 %part, %stop
  br i1 %more, label %run, label %done
run:
  call void %function(ptr %frame, i64 %part)
  %next = add i64 %part, 1
  br label %test
done:
  ret void
}

define void @tracejit_parallel(ptr %function, ptr %frame, i64 %parts) {
  call void @tracejit_share_out(ptr %function, ptr %frame, i64 %parts, ptr null)
  ret void
}

; With a `%flag`, the caller goes on looking for Ctrl-C while it waits for the workers.
define void @tracejit_share_out(ptr %function, ptr %frame, i64 %parts, ptr %flag) noinline {
entry:
  %attempt = cmpxchg ptr @pool, i64 0, i64 1 acquire monotonic
  %ours = extractvalue { i64, i1 } %attempt, 1
  br i1 %ours, label %begin, label %alone
alone: ; another call has the workers
  call void @run_parts(ptr %function, ptr %frame, i64 0, i64 %parts)
  ret void
begin:
  %others = sub i64 %parts, 1
  %workers = call i64 @hire(i64 %others)
  br label %offering
offering:
  %i = phi i64 [ 0, %begin ], [ %part, %offer ], [ %part, %wake ]
  %offers_left = icmp ult i64 %i, %workers
  br i1 %offers_left, label %offer, label %own
offer:
  %part = add i64 %i, 1
  %worker = getelementptr %pool, ptr @pool, i64 0, i32 3, i64 %i
  %asleep = getelementptr %worker, ptr %worker, i64 0, i32 1
  %function_at = getelementptr %worker, ptr %worker, i64 0, i32 2
  %frame_at = getelementptr %worker, ptr %worker, i64 0, i32 3
  %part_at = getelementptr %worker, ptr %worker, i64 0, i32 4
  store ptr %function, ptr %function_at
  store ptr %frame, ptr %frame_at
  store i64 %part, ptr %part_at
  store atomic i64 1, ptr %worker seq_cst, align 8
  %was = atomicrmw xchg ptr %asleep, i64 0 seq_cst
  %parked = icmp eq i64 %was, 1
  br i1 %parked, label %wake, label %offering
wake:
  %lock_at = getelementptr %worker, ptr %worker, i64 0, i32 5
  %lock = load ptr, ptr %lock_at
  call void @PyThread_release_lock(ptr %lock)
  br label %offering
own:
  call void %function(ptr %frame, i64 0)
  %unoffered = add i64 %workers, 1
  call void @run_parts(ptr %function, ptr %frame, i64 %unoffered, i64 %parts)
  br label %collecting
collecting:
  %j = phi i64 [ 0, %own ], [ %theirs, %take_back ], [ %theirs, %watch ]
  %any_left = icmp ult i64 %j, %workers
  br i1 %any_left, label %collect, label %done
collect:
  %theirs = add i64 %j, 1
  %other = getelementptr %pool, ptr @pool, i64 0, i32 3, i64 %j
  %recall = cmpxchg ptr %other, i64 1, i64 0 acquire monotonic
  %recalled = extractvalue { i64, i1 } %recall, 1
  br i1 %recalled, label %take_back, label %watch
take_back:
  call void %function(ptr %frame, i64 %theirs)
  br label %collecting
watch:
  %spins = phi i64 [ 0, %collect ], [ %spun, %spin ], [ %spun, %yield ], [ %spun, %listen ]
  %state = load atomic i64, ptr %other acquire, align 8
  %finished = icmp eq i64 %state, 0
  br i1 %finished, label %collecting, label %spin
spin:
  %spun = add i64 %spins, 1
  %soon = icmp ult i64 %spun, 100000
  br i1 %soon, label %watch, label %yield
yield: ; the worker may need this very core
  call i32 @sched_yield()
  %is_deaf = icmp eq ptr %flag, null
  br i1 %is_deaf, label %watch, label %listen
listen:
  call i64 @tracejit_interrupted(ptr %flag)
  br label %watch
done:
  store atomic i64 0, ptr @pool release, align 8
  ret void
}

declare i64 @llvm.umin.i64(i64, i64)
