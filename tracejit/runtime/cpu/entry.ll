; Between Python and a step: reading the arguments on the way in, and calling back out.
; `$object` stands for the size of a Python object's header.

%header = type [$object x i8]
; NumPy's array and dtype, as far as they are needed. Both layouts are fixed by NumPy 2's ABI.
%array = type { %header, ptr, i32, ptr, ptr, ptr, ptr, i32 } ; data, ndim, shape, strides, base, dtype, flags
%dtype = type { %header, ptr, i8, i8, i8, i8, i32, i64, i64 } ; ..., kind, ..., byte order, ..., size
; What an argument must be: class, form (0 array, 1 boxed number, 2 Python integer), dtype kind,
; item size, rank, then pairs of length and stride in bytes. A rank of -1 marks a result.
%expected = type { ptr, i64, i64, i64, i64, [0 x [2 x i64]] }
; step, links, offset of the tuple's items, offset of the workspace, foreign byte order, arguments
%plan = type { ptr, ptr, i64, i64, i64, i64, [0 x ptr] }

declare i64 @PyLong_AsLongLongAndOverflow(ptr, ptr)
declare ptr @PyLong_AsVoidPtr(ptr)
declare ptr @PyLong_FromLongLong(i64)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare ptr @PyErr_Occurred()
declare i32 @PyErr_CheckSignals()
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare void @Py_DecRef(ptr)

; Stores the address of an argument's data in `%out`, unless it is not as expected.
define internal i1 @unpack(ptr %object, ptr %expected, i64 %foreign, ptr %spare, ptr %out) alwaysinline {
entry:
  %class_at = getelementptr i8, ptr %object, i64 $class
  %class = load ptr, ptr %class_at
  %wanted_class = load ptr, ptr %expected
  %form_at = getelementptr %expected, ptr %expected, i64 0, i32 1
  %form = load i64, ptr %form_at
  %contents = getelementptr %array, ptr %object, i64 0, i32 1
  %same_class = icmp eq ptr %class, %wanted_class
  br i1 %same_class, label %choose, label %no
choose:
  switch i64 %form, label %array [ i64 1, label %boxed
                                   i64 2, label %integer ]
boxed:
  store ptr %contents, ptr %out
  ret i1 true
integer:
  %number = call i64 @PyLong_AsLongLongAndOverflow(ptr %object, ptr %out)
  %overflow = load i32, ptr %out
  store i64 %number, ptr %spare
  store ptr %spare, ptr %out
  %fits = icmp eq i32 %overflow, 0
  ret i1 %fits
array:
  %data = load ptr, ptr %contents
  store ptr %data, ptr %out
  %wanted_rank_at = getelementptr %expected, ptr %expected, i64 0, i32 4
  %wanted_rank = load i64, ptr %wanted_rank_at
  %is_result = icmp slt i64 %wanted_rank, 0
  br i1 %is_result, label %yes, label %compare
compare:
  %rank_at = getelementptr %array, ptr %object, i64 0, i32 2
  %shape_at = getelementptr %array, ptr %object, i64 0, i32 3
  %strides_at = getelementptr %array, ptr %object, i64 0, i32 4
  %dtype_at = getelementptr %array, ptr %object, i64 0, i32 6
  %flags_at = getelementptr %array, ptr %object, i64 0, i32 7
  %rank32 = load i32, ptr %rank_at
  %shape = load ptr, ptr %shape_at
  %strides = load ptr, ptr %strides_at
  %dtype = load ptr, ptr %dtype_at
  %flags = load i32, ptr %flags_at
  %kind_at = getelementptr %dtype, ptr %dtype, i64 0, i32 2
  %order_at = getelementptr %dtype, ptr %dtype, i64 0, i32 4
  %size_at = getelementptr %dtype, ptr %dtype, i64 0, i32 8
  %kind8 = load i8, ptr %kind_at
  %order8 = load i8, ptr %order_at
  %size = load i64, ptr %size_at
  %wanted_kind_at = getelementptr %expected, ptr %expected, i64 0, i32 2
  %wanted_size_at = getelementptr %expected, ptr %expected, i64 0, i32 3
  %wanted_kind = load i64, ptr %wanted_kind_at
  %wanted_size = load i64, ptr %wanted_size_at
  %rank = zext i32 %rank32 to i64
  %kind = zext i8 %kind8 to i64
  %order = zext i8 %order8 to i64
  %aligned_flag = and i32 %flags, 256 ; NPY_ARRAY_ALIGNED
  %aligned = icmp ne i32 %aligned_flag, 0
  %native = icmp ne i64 %order, %foreign
  %same_rank = icmp eq i64 %rank, %wanted_rank
  %same_kind = icmp eq i64 %kind, %wanted_kind
  %same_size = icmp eq i64 %size, %wanted_size
  %readable = and i1 %aligned, %native
  %same_dtype = and i1 %same_kind, %same_size
  %usable = and i1 %readable, %same_dtype
  %alike = and i1 %usable, %same_rank
  br i1 %alike, label %axes, label %no
axes:
  %k = phi i64 [ 0, %compare ], [ %next, %axis ]
  %more = icmp ult i64 %k, %rank
  br i1 %more, label %axis, label %yes
axis:
  %length_at = getelementptr i64, ptr %shape, i64 %k
  %stride_at = getelementptr i64, ptr %strides, i64 %k
  %wanted_length_at = getelementptr %expected, ptr %expected, i64 0, i32 5, i64 %k, i64 0
  %wanted_stride_at = getelementptr %expected, ptr %expected, i64 0, i32 5, i64 %k, i64 1
  %length = load i64, ptr %length_at
  %stride = load i64, ptr %stride_at
  %wanted_length = load i64, ptr %wanted_length_at
  %wanted_stride = load i64, ptr %wanted_stride_at
  %same_length = icmp eq i64 %length, %wanted_length
  %same_stride = icmp eq i64 %stride, %wanted_stride
  %any_stride = icmp eq i64 %wanted_stride, -9223372036854775808
  %stride_fits = or i1 %same_stride, %any_stride
  %axis_fits = and i1 %same_length, %stride_fits
  %next = add i64 %k, 1
  br i1 %axis_fits, label %axes, label %no
yes:
  ret i1 true
no:
  ret i1 false
}

; The built-in function `launch(plan, arguments, arena)`, of two addresses and a tuple of inputs and
; results. It runs a step without the GIL. With no arena, it uses a small one on the stack. It
; returns 0 when done, and 2 if an input is not as expected or the step gave up.
define ptr @tracejit_launch(ptr %self, ptr %operands, i64 %three) #0 {
entry:
  %small = alloca [$stack_arena x i8], align 128
  %tuple_at = getelementptr ptr, ptr %operands, i64 1
  %given_at = getelementptr ptr, ptr %operands, i64 2
  %plan_number = load ptr, ptr %operands
  %tuple = load ptr, ptr %tuple_at
  %given_number = load ptr, ptr %given_at
  %plan = call ptr @PyLong_AsVoidPtr(ptr %plan_number)
  %given = call ptr @PyLong_AsVoidPtr(ptr %given_number)
  %links_at = getelementptr %plan, ptr %plan, i64 0, i32 1
  %items_at = getelementptr %plan, ptr %plan, i64 0, i32 2
  %workspace_at = getelementptr %plan, ptr %plan, i64 0, i32 3
  %foreign_at = getelementptr %plan, ptr %plan, i64 0, i32 4
  %count_at = getelementptr %plan, ptr %plan, i64 0, i32 5
  %items_offset = load i64, ptr %items_at
  %foreign = load i64, ptr %foreign_at
  %count = load i64, ptr %count_at
  %items = getelementptr i8, ptr %tuple, i64 %items_offset
  %pointers = alloca ptr, i64 %count
  %spares = alloca i64, i64 %count
  br label %arguments
arguments:
  %k = phi i64 [ 0, %entry ], [ %next, %argument ]
  %more = icmp ult i64 %k, %count
  br i1 %more, label %argument, label %run
argument:
  %item = getelementptr ptr, ptr %items, i64 %k
  %expected_at = getelementptr %plan, ptr %plan, i64 0, i32 6, i64 %k
  %object = load ptr, ptr %item
  %expected = load ptr, ptr %expected_at
  %spare = getelementptr i64, ptr %spares, i64 %k
  %out = getelementptr ptr, ptr %pointers, i64 %k
  %fits = call i1 @unpack(ptr %object, ptr %expected, i64 %foreign, ptr %spare, ptr %out)
  %next = add i64 %k, 1
  br i1 %fits, label %arguments, label %done
run:
  %step = load ptr, ptr %plan
  %links = load ptr, ptr %links_at
  %workspace_offset = load i64, ptr %workspace_at
  %none_given = icmp eq ptr %given, null
  %arena = select i1 %none_given, ptr %small, ptr %given
  %workspace = getelementptr i8, ptr %arena, i64 %workspace_offset
  %thread = call ptr @PyEval_SaveThread()
  %status = call i64 %step(ptr %pointers, ptr %links, ptr %arena, ptr %workspace)
  call void @PyEval_RestoreThread(ptr %thread)
  %pending = call ptr @PyErr_Occurred() ; a ufunc's loop sets an error without saying so
  %is_pending = icmp ne ptr %pending, null
  %reported = icmp eq i64 %status, 1
  %raised = or i1 %reported, %is_pending
  br i1 %raised, label %failed, label %done
done:
  %outcome = phi i64 [ %status, %run ], [ 2, %argument ]
  %number = call ptr @PyLong_FromLongLong(i64 %outcome)
  ret ptr %number
failed:
  ret ptr null
}

@one_address = private constant [2 x i8] c"n\00"

; A routine that calls the Python object in its settings with the address of its arrays.
define i64 @tracejit_call_python(ptr %arrays, ptr %settings, ptr %workspace) {
  %callable = load ptr, ptr %settings
  %state = call i32 @PyGILState_Ensure()
  %result = call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr %callable, ptr @one_address, ptr %arrays)
  call void @Py_DecRef(ptr %result)
  call void @PyGILState_Release(i32 %state)
  %raised = icmp eq ptr %result, null
  %status = zext i1 %raised to i64
  ret i64 %status
}

; The routine of a check that raises nothing. The step then returns 2.
define i64 @tracejit_give_up(ptr %arrays, ptr %settings, ptr %workspace) {
  ret i64 0
}

@last_poll = internal global i64 0

; Runs Python's signal handlers, so that Ctrl-C ends a long loop. Taking the GIL can be slow, so
; it does that only every 50 ms.
define i64 @tracejit_poll() {
  %time = call i64 @now()
  %last = load atomic i64, ptr @last_poll monotonic, align 8
  %since = sub i64 %time, %last
  %due = icmp sgt i64 %since, 50000000
  br i1 %due, label %poll, label %later
poll:
  store atomic i64 %time, ptr @last_poll monotonic, align 8
  %state = call i32 @PyGILState_Ensure()
  %outcome = call i32 @PyErr_CheckSignals()
  call void @PyGILState_Release(i32 %state)
  %raised = icmp ne i32 %outcome, 0
  %status = zext i1 %raised to i64
  ret i64 %status
later:
  ret i64 0
}

declare ptr @PyGILState_GetThisThreadState()

; The same inside a region. Only the calling thread is Python's, and it tells the others by `%flag`.
define i64 @tracejit_interrupted(ptr %flag) {
entry:
  %stopped = load atomic i64, ptr %flag monotonic, align 8
  %goes_on = icmp eq i64 %stopped, 0
  br i1 %goes_on, label %ask, label %stop
ask:
  %thread = call ptr @PyGILState_GetThisThreadState()
  %is_worker = icmp eq ptr %thread, null
  br i1 %is_worker, label %go, label %poll
poll:
  %status = call i64 @tracejit_poll()
  %quiet = icmp eq i64 %status, 0
  br i1 %quiet, label %go, label %tell
tell:
  store atomic i64 1, ptr %flag monotonic, align 8
  br label %stop
stop:
  ret i64 1
go:
  ret i64 0
}
