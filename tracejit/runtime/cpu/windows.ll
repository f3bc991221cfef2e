; What `entry.ll` and `threads.ll` need of the system, on Windows. `posix.ll` is its twin.

declare i32 @QueryPerformanceCounter(ptr)
declare i32 @QueryPerformanceFrequency(ptr)
declare ptr @CreateThread(ptr, i64, ptr, ptr, i32, ptr)
declare i32 @CloseHandle(ptr)
declare i32 @SwitchToThread()

; Of a function with a large frame. Here LLVM probes the stack unasked.
attributes #0 = { nounwind }

; Nanoseconds.
define internal i64 @now() {
  %ticks_at = alloca i64
  %rate_at = alloca i64
  call i32 @QueryPerformanceCounter(ptr %ticks_at)
  call i32 @QueryPerformanceFrequency(ptr %rate_at)
  %ticks = load i64, ptr %ticks_at
  %rate = load i64, ptr %rate_at
  %real_ticks = sitofp i64 %ticks to double
  %real_rate = sitofp i64 %rate to double
  %tick = fdiv double 1.0e9, %real_rate
  %time = fmul double %real_ticks, %tick
  %nanoseconds = fptosi double %time to i64
  ret i64 %nanoseconds
}

; The flag is STACK_SIZE_PARAM_IS_A_RESERVATION.
define internal i1 @start_thread(ptr %function, ptr %argument) {
entry:
  %thread = call ptr @CreateThread(ptr null, i64 $worker_stack, ptr %function, ptr %argument, i32 65536, ptr null)
  %running = icmp ne ptr %thread, null
  br i1 %running, label %detach, label %done
detach:
  call i32 @CloseHandle(ptr %thread)
  br label %done
done:
  ret i1 %running
}

define internal i32 @sched_yield() {
  %switched = call i32 @SwitchToThread()
  ret i32 %switched
}
