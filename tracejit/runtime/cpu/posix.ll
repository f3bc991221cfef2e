; What `entry.ll` and `threads.ll` need of the system, on Linux and macOS. `windows.ll` is its twin.

declare i32 @clock_gettime(i32, ptr)
declare i32 @pthread_attr_init(ptr)
declare i32 @pthread_attr_setstacksize(ptr, i64)
declare i32 @pthread_attr_destroy(ptr)
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @sched_yield()

; Of a function with a large frame, which must not step over the stack's guard page.
attributes #0 = { "probe-stack"="inline-asm" }

; Nanoseconds. `$clock` stands for CLOCK_MONOTONIC.
define internal i64 @now() {
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 $clock, ptr %time)
  %fraction_at = getelementptr i64, ptr %time, i64 1
  %seconds = load i64, ptr %time
  %fraction = load i64, ptr %fraction_at
  %whole = mul i64 %seconds, 1000000000
  %nanoseconds = add i64 %whole, %fraction
  ret i64 %nanoseconds
}

; The stack's size is given, since macOS would allow only 512 kB.
define internal i1 @start_thread(ptr %function, ptr %argument) {
  %thread = alloca i64
  %attributes = alloca [16 x i64]
  call i32 @pthread_attr_init(ptr %attributes)
  call i32 @pthread_attr_setstacksize(ptr %attributes, i64 $worker_stack)
  %error = call i32 @pthread_create(ptr %thread, ptr %attributes, ptr %function, ptr %argument)
  call i32 @pthread_attr_destroy(ptr %attributes)
  %running = icmp eq i32 %error, 0
  ret i1 %running
}
