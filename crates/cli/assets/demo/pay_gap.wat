;; Prints the mean salaries of women and of men over the `employee,gender,salary` files that its
;; arguments name. It is written as text so that the demo needs no compiler for WebAssembly.
(module
  (import "wasi_snapshot_preview1" "args_sizes_get" (func $args_sizes_get (param i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "args_get" (func $args_get (param i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "path_open"
    (func $path_open (param i32 i32 i32 i32 i32 i64 i64 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_read" (func $fd_read (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_write" (func $fd_write (param i32 i32 i32 i32) (result i32)))

  ;; 0: an iovec. 8: results of calls. 64: digits. 128: the count and the sum for women, 144: for
  ;; men. 256: text. 1024: pointers to the arguments, 2048: their bytes. 65536: a piece of a file.
  (memory (export "memory") 2)
  (data (i32.const 256) "women: \00")
  (data (i32.const 272) "men:   \00")
  (data (i32.const 288) " people, mean salary \00")
  (data (i32.const 320) "women earn \00")
  (data (i32.const 336) "% of what men earn\n\00")
  (data (i32.const 368) "\n\00")

  (global $column (mut i32) (i32.const 0))
  (global $totals (mut i32) (i32.const 0))
  (global $salary (mut i64) (i64.const 0))

  (func $check (param $errno i32)
    (if (local.get $errno) (then unreachable)))

  (func $length (param $text i32) (result i32) (local $end i32)
    (local.set $end (local.get $text))
    (loop $next
      (if (i32.load8_u (local.get $end))
        (then (local.set $end (i32.add (local.get $end) (i32.const 1))) (br $next))))
    (i32.sub (local.get $end) (local.get $text)))

  (func $print (param $text i32)
    (i32.store (i32.const 0) (local.get $text))
    (i32.store (i32.const 4) (call $length (local.get $text)))
    (call $check (call $fd_write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8))))

  (func $print_number (param $number i64) (local $at i32)
    (local.set $at (i32.const 96))
    (loop $digit
      (local.set $at (i32.sub (local.get $at) (i32.const 1)))
      (i64.store8 (local.get $at) (i64.add (i64.const 48) (i64.rem_u (local.get $number) (i64.const 10))))
      (br_if $digit (i64.ne (i64.const 0) (local.tee $number (i64.div_u (local.get $number) (i64.const 10))))))
    (call $print (local.get $at)))

  (func $end_row
    (if (global.get $totals)
      (then
        (i64.store (global.get $totals) (i64.add (i64.load (global.get $totals)) (i64.const 1)))
        (i64.store offset=8 (global.get $totals)
          (i64.add (i64.load offset=8 (global.get $totals)) (global.get $salary)))))
    (global.set $column (i32.const 0))
    (global.set $totals (i32.const 0))
    (global.set $salary (i64.const 0)))

  (func $take (param $byte i32)
    (if (i32.eq (local.get $byte) (i32.const 10)) ;; a line end
      (then (return_call $end_row)))
    (if (i32.eq (local.get $byte) (i32.const 44)) ;; a comma
      (then (global.set $column (i32.add (global.get $column) (i32.const 1))) (return)))
    (if (i32.eq (global.get $column) (i32.const 1))
      (then
        (if (i32.eq (local.get $byte) (i32.const 70)) (then (global.set $totals (i32.const 128)))) ;; F
        (if (i32.eq (local.get $byte) (i32.const 77)) (then (global.set $totals (i32.const 144)))))) ;; M
    (local.set $byte (i32.sub (local.get $byte) (i32.const 48)))
    (if (i32.and (i32.eq (global.get $column) (i32.const 2)) (i32.lt_u (local.get $byte) (i32.const 10)))
      (then (global.set $salary
        (i64.add (i64.mul (global.get $salary) (i64.const 10)) (i64.extend_i32_u (local.get $byte)))))))

  (func $read_file (param $path i32) (local $fd i32) (local $len i32) (local $at i32)
    ;; Descriptor 3 is the root, so the path loses its leading slash. Right 2 is to read.
    (local.set $path (i32.add (local.get $path) (i32.const 1)))
    (call $check (call $path_open (i32.const 3) (i32.const 0) (local.get $path) (call $length (local.get $path))
      (i32.const 0) (i64.const 2) (i64.const 0) (i32.const 0) (i32.const 8)))
    (local.set $fd (i32.load (i32.const 8)))
    (loop $piece
      (i32.store (i32.const 0) (i32.const 65536))
      (i32.store (i32.const 4) (i32.const 65536))
      (call $check (call $fd_read (local.get $fd) (i32.const 0) (i32.const 1) (i32.const 8)))
      (local.set $len (i32.load (i32.const 8)))
      (local.set $at (i32.const 0))
      (loop $byte
        (if (i32.lt_u (local.get $at) (local.get $len))
          (then
            (call $take (i32.load8_u offset=65536 (local.get $at)))
            (local.set $at (i32.add (local.get $at) (i32.const 1)))
            (br $byte))))
      (br_if $piece (local.get $len)))
    (call $end_row))

  (func $report (param $label i32) (param $totals i32) (result i64) (local $mean i64)
    (local.set $mean (i64.div_u (i64.load offset=8 (local.get $totals)) (i64.load (local.get $totals))))
    (call $print (local.get $label))
    (call $print_number (i64.load (local.get $totals)))
    (call $print (i32.const 288))
    (call $print_number (local.get $mean))
    (call $print (i32.const 368))
    (local.get $mean))

  (func (export "_start") (local $count i32) (local $percent i64)
    (call $check (call $args_sizes_get (i32.const 8) (i32.const 12)))
    (local.set $count (i32.load (i32.const 8)))
    (call $check (call $args_get (i32.const 1024) (i32.const 2048)))
    (loop $argument
      (if (local.tee $count (i32.sub (local.get $count) (i32.const 1)))
        (then
          (call $read_file (i32.load offset=1024 (i32.shl (local.get $count) (i32.const 2))))
          (br $argument))))
    (local.set $percent (i64.div_u
      (i64.mul (call $report (i32.const 256) (i32.const 128)) (i64.const 100))
      (call $report (i32.const 272) (i32.const 144))))
    (call $print (i32.const 320))
    (call $print_number (local.get $percent))
    (call $print (i32.const 336))))
