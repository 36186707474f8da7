-- Counts in 1,000 bins.
-- inputs: [100000000]i32

entry main (xs: []i32) : []i32 = hist (+) 0 1000 (map i64.i32 xs) (map (const 1) xs)
