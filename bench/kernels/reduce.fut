-- A sum.
-- inputs: [100000000]i32

entry main (xs: []i32) : i32 = i32.sum xs
