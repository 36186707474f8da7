-- Prefix sums.
-- inputs: [100000000]i32

entry main (xs: []i32) : []i32 = scan (+) 0 xs
